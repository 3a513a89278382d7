package cli

import (
	"bufio"
	"context"
	"encoding/json"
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

func (p *process) sendCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "send TOPIC [BODY]",
		Short: "Send one message, or one for each line of stdin",
		Long: `Send one message, or one for each line of stdin.

It exits 0 once all are acknowledged. If a line fails, it says which, and sends
nothing after it. Without --raw, a UTF-8 byte-order mark, the CR of CRLF and
blank lines are dropped.`,
		Example: `  silt send orders '{"id": 1}' --tag paid --key order-1 --prop region=eu
  silt send logs --raw < app.log
  tail -f app.log | silt send logs
  silt send images --file photo.jpg
  silt send temperatures -- -3.5`,
		Args: takes("TOPIC", bodyArgument),
	}
	var (
		message    client.Message
		properties []string
		file       string
		raw        bool
	)
	flags := command.Flags()
	flags.StringVar(&message.Tag, "tag", "", "give each message the tag `TAG`")
	flags.StringArrayVar(&message.Keys, "key", nil, "give each message the key `KEY`; may be repeated")
	flags.StringArrayVar(&properties, "prop", nil, "give each message the text property `NAME=VALUE`; may be repeated")
	flags.BoolVar(&raw, "raw", false, "keep every line byte for byte, blank ones too")
	flags.Var(textFlag("PATH", &file, notEmpty), "file", "send the whole file as one message; - is stdin")
	completeFlag(command, "file", cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault))
	command.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if file != "" && len(args) > 1 {
			return usagef("give BODY or --file, not both")
		}
		if message.Properties, err = parseProperties(properties); err != nil {
			return err
		}
		attributes := batch.Attributes{Tag: message.Tag, Keys: message.Keys, Properties: message.Properties}
		if _, err := attributes.Encode(nil); err != nil {
			return usageError{err}
		}
		return nil
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) (err error) {
		switch {
		case len(args) > 1:
			message.Body = []byte(args[1])
		case file != "":
			if message.Body, err = s.readBody(ctx, args[0], file); err != nil {
				return err
			}
		default:
			return s.sendLines(ctx, args[0], message, raw)
		}
		result, err := s.client.Send(s.abort, args[0], message)
		if err != nil {
			return err
		}
		return s.printStored(result)
	}, completeTopics)
	return command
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

// printStored says, with --json, where messages are.
func (s *session) printStored(results ...client.Result) error {
	if !s.json {
		return nil
	}
	out := bufio.NewWriter(s.stdout)
	encoder := json.NewEncoder(out)
	for _, result := range results {
		_ = encoder.Encode(struct { // Flush reports a failed write
			ID     string `json:"id"`
			Queue  uint32 `json:"queue"`
			Offset uint64 `json:"offset"`
		}{result.ID(), result.Queue, result.Offset})
	}
	if err := out.Flush(); err != nil {
		return fmt.Errorf("cannot print: %w", err)
	}
	return nil
}
