package cli

import (
	"context"
	"errors"
	"math"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/printer"
	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func (p *process) readCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "read TOPIC",
		Short: "Replay a topic's messages, without a group",
		Long: `Replay a topic's messages, without a group, and print each body on a line.

It goes from the earliest message to the current end, and changes nothing.`,
		Example: `  silt read orders
  silt read orders --from '10m ago' --json
  silt read orders --from '2027-01-02 10:00' --count 100
  silt read orders --from latest --follow`,
		Args: takes("TOPIC"),
	}
	var (
		start  = &siltv1.Selection{}
		count  int
		queue  uint32
		follow bool
	)
	flags := command.Flags()
	flags.Var(&parsedFlag{kind: "START", text: earliest, set: func(text string) (err error) {
		start, err = parseStart(text)
		return err
	}}, "from", "earliest, latest, an offset, a date with an optional time, or 'DURATION ago'")
	flags.Var(countFlag(&count), "count", "exit after this many messages")
	flags.Var(numberFlag(&queue, 0, math.MaxUint32), "queue", "read only this queue")
	flags.BoolVarP(&follow, "follow", "f", false, "wait for new messages instead of stopping at the end")
	completeFlag(command, "from", words(earliest, latest))
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		options := append(readingFrom(start), client.ReuseBuffers())
		if count > 0 {
			options = append(options, client.WithMaxMessages(count))
		}
		if flags.Changed("queue") {
			options = append(options, client.OnQueue(queue))
		}
		if follow {
			return s.untilInterrupted(ctx, func(ctx context.Context) error { return s.read(ctx, args[0], append(options, client.Follow())) })
		}
		return s.read(ctx, args[0], options)
	}, completeTopics)
	return command
}

func (s *session) read(ctx context.Context, topic string, options []client.ReadOption) error {
	out := printer.New(s.output(ctx), s.json)
	progress, stopProgress := s.outputProgress("read")
	defer stopProgress()
	for records, err := range s.client.ReadBatches(ctx, topic, options...) {
		if err != nil {
			return err
		}
		for len(records) > 0 {
			printed, bytes, err := out.Records(records)
			if err != nil {
				return err
			}
			progress.add(printed, bytes)
			records = records[printed:]
		}
	}
	return nil
}

// endedByInterrupt is for work that has no end of its own, and so succeeds when interrupted.
func endedByInterrupt(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
