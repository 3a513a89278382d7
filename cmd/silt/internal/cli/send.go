package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/pkg/client"
)

// sender is one run of send.
type sender struct {
	*session
	topic, producerGroup string

	out        *bufio.Writer
	duplicates int
}

func (p *process) sendCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "send TOPIC [BODY]",
		Short: "Send one message, or one for each line of stdin",
		Long: `Send one message, or one for each line of stdin.

It exits 0 once all are acknowledged. If a line fails, it says which, and sends
nothing after it. Without --raw, a UTF-8 byte-order mark, the CR of CRLF and
blank lines are dropped.

It prints a handle for 'silt recall' for each delayed message, and an id for
'silt tx' for each message of a --transaction.`,
		Example: `  silt send orders '{"id": 1}' --tag paid --key order-1 --prop region=eu
  silt send orders shipped --order-key order-1 --dedup-id order-1-shipped
  silt send reminders 'renew' --delay 365d
  silt send logs --raw < app.log
  tail -f app.log | silt send logs
  silt send images --file photo.jpg
  silt send temperatures -- -3.5`,
		Args: takes("TOPIC", bodyArgument),
	}
	var s sender
	message, flags := draftFlags(command), command.Flags()
	raw := flags.Bool("raw", false, "keep every line byte for byte, blank ones too")
	flags.Var(durationFlag(&message.Delay), "delay", "deliver no sooner than this long from now, up to 366d")
	flags.Var(newFlag("TIME", &message.Due, parseDue, time.Time.String), "at", "deliver no sooner than this time")
	flags.Var(textFlag("ID", &message.DedupID, notEmpty), "dedup-id", "store nothing that was lately sent with this id; later lines get ID#2, ID#3, ...")
	flags.Var(textFlag("PRODUCER_GROUP", &s.producerGroup, notEmpty), "transaction", "hold each message back until 'silt tx commit'")
	command.PreRunE = func(_ *cobra.Command, args []string) error {
		if countChanged(flags, "delay", "at") > 1 {
			return usagef("give --delay or --at, not both")
		}
		return message.check(args)
	}
	s.session = p.clientCommand(command, func(ctx context.Context, _ *session, args []string) (err error) {
		s.topic, s.out = args[0], bufio.NewWriter(s.stdout)
		defer s.noteDuplicates()
		switch {
		case message.file != "":
			if message.Body, err = s.readBody(ctx, s.topic, message.file); err != nil {
				return err
			}
		case len(args) == 1:
			return s.sendLines(ctx, message.Message, *raw)
		}
		if err := s.sendOne(message.Message); err != nil {
			return err
		}
		return s.flush()
	}, completeTopics)
	return command
}

func parseDue(text string) (time.Time, error) {
	if _, err := human.ParseDuration(text); err == nil && text != "" {
		return time.Time{}, errors.New("that is a duration; give it to --delay")
	}
	return human.ParseTime(text, time.Now())
}

// send gives how many of the messages, from the first, are known to be stored.
func (s *sender) send(messages []client.Message) (int, error) {
	if s.producerGroup != "" {
		// One at a time, so that none is stored after one that failed.
		for i, message := range messages {
			if err := s.sendOne(message); err != nil {
				return i, err
			}
		}
		return len(messages), nil
	}
	results, err := s.client.SendBatch(s.abort, s.topic, messages)
	for _, result := range results {
		s.printResult(result)
	}
	return len(results), err
}

func (s *sender) sendOne(message client.Message) error {
	if s.producerGroup == "" {
		result, err := s.client.Send(s.abort, s.topic, message)
		if err == nil {
			s.printResult(result)
		}
		return err
	}
	transaction, err := s.client.Begin(s.abort, s.topic, s.producerGroup, message)
	if err == nil {
		s.print(sendOutcome{ID: transaction.MessageID(), Transaction: transaction.ID()}, transaction.ID())
	}
	return err
}

// sendOutcome is what --json says of a message.
type sendOutcome struct {
	ID           string    `json:"id"`
	Queue        *uint32   `json:"queue,omitempty"`
	Offset       *uint64   `json:"offset,omitempty"`
	Position     string    `json:"position,omitempty"`
	Duplicate    bool      `json:"duplicate,omitempty"`
	Due          time.Time `json:"due,omitzero"`
	RecallHandle string    `json:"recallHandle,omitempty"`
	Transaction  string    `json:"transaction,omitempty"`
}

func (s *sender) printResult(result client.Result) {
	switch {
	case result.Duplicate():
		s.duplicates++
		s.print(sendOutcome{ID: result.ID(), Duplicate: true}, "")
	case result.Delayed():
		handle := result.RecallHandle()
		s.print(sendOutcome{ID: result.ID(), Due: result.Due().UTC(), RecallHandle: handle}, handle)
	case s.json:
		s.print(sendOutcome{ID: result.ID(), Queue: new(result.Queue), Offset: new(result.Offset), Position: strconv.FormatUint(result.Position, 10)}, "")
	}
}

// print leaves a failed write for flush to report.
func (s *sender) print(outcome sendOutcome, line string) {
	if s.json {
		_ = json.NewEncoder(s.out).Encode(outcome)
	} else if line != "" {
		fmt.Fprintln(s.out, line)
	}
}

// flush makes a closed pipe an error like any other, since lines may remain unsent.
func (s *sender) flush() error {
	if err := s.out.Flush(); err != nil {
		return fmt.Errorf("cannot print: %w", err)
	}
	return nil
}

func (s *sender) noteDuplicates() {
	if s.duplicates > 0 && !s.json {
		s.notef("%s not stored again.", human.Plural(s.duplicates, "duplicate"))
	}
}
