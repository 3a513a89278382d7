package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/lines"
	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/client"
)

// bodyArgument is the one argument that may be empty.
const bodyArgument = "[BODY]"

// draft is a message as a command line gives it.
type draft struct {
	client.Message
	pairs []string
	file  string
}

// draftFlags adds the flags that send and request share.
func draftFlags(command *cobra.Command) *draft {
	d, flags := &draft{}, command.Flags()
	flags.StringVar(&d.Tag, "tag", "", "give each message the tag `TAG`")
	flags.StringArrayVar(&d.Keys, "key", nil, "give each message the key `KEY`; may be repeated")
	flags.StringArrayVar(&d.pairs, "prop", nil, "give each message the text property `NAME=VALUE`; may be repeated")
	flags.Var(textFlag("KEY", &d.OrderKey, notEmpty), "order-key", "deliver the messages that share this key in order")
	flags.Var(numberFlag(&d.Priority, 0, batch.MaxPriority), "priority", "0 to 255; higher is delivered first")
	flags.Var(positiveDurationFlag(&d.TTL), "ttl", "deliver no message that has been in its queue this long")
	flags.Var(textFlag("PATH", &d.file, notEmpty), "file", "send the whole file as one message; - is stdin")
	completeFlag(command, "file", cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault))
	return d
}

// check completes the message from the arguments TOPIC [BODY], but for a body that has to be read.
func (d *draft) check(args []string) (err error) {
	if len(args) > 1 {
		if d.file != "" {
			return usagef("give BODY or --file, not both")
		}
		d.Body = []byte(args[1])
	}
	if d.Properties, err = parseProperties(d.pairs); err != nil {
		return err
	}
	attributes := batch.Attributes{
		Tag: d.Tag, Keys: d.Keys, Properties: d.Properties,
		OrderKey: d.OrderKey, DedupID: d.DedupID, Delay: d.Delay, Due: d.Due, TTL: d.TTL, Priority: d.Priority,
	}
	if _, err := attributes.Encode(nil); err != nil {
		return usageError{err}
	}
	return nil
}

func parseProperties(pairs []string) (map[string]any, error) {
	properties := map[string]any{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, usagef("--prop %q is not NAME=VALUE", pair)
		}
		if _, repeated := properties[name]; repeated {
			return nil, usagef("--prop names %q twice", name)
		}
		properties[name] = value
	}
	return properties, nil
}

func (s *session) readBody(ctx context.Context, topic, path string) ([]byte, error) {
	source := s.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		source = file
	}
	maxBody, err := s.client.MaxBodyBytes(ctx, topic)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(readerFunc(func(data []byte) (int, error) {
		return interruptibly(ctx, 0, func() (int, error) { return source.Read(data) })
	}), int64(maxBody)+1))
	if len(body) > maxBody {
		return nil, fmt.Errorf("%s: %w", path, lines.TooLong(maxBody))
	}
	return body, err
}
