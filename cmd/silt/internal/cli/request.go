package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/cmd/silt/internal/printer"
	"github.com/siltmq/silt/pkg/client"
)

func (p *process) requestCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "request TOPIC [BODY]",
		Short: "Send a message, wait for the reply and print it",
		Long: `Send a message, wait for the reply and print it.

Without BODY or --file, all of stdin is the message.`,
		Example: `  silt recv shout --group shouters --exec 'tr a-z A-Z' --reply &
  silt request shout hello`,
		Args: takes("TOPIC", bodyArgument),
	}
	message, wait := draftFlags(command), 30*time.Second
	command.Flags().Var(positiveDurationFlag(&wait), "wait", "fail if no reply comes within this time")
	command.PreRunE = func(_ *cobra.Command, args []string) error { return message.check(args) }
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) (err error) {
		if len(args) == 1 {
			if message.Body, err = s.readBody(ctx, args[0], cmp.Or(message.file, "-")); err != nil {
				return err
			}
		}
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		reply, err := s.client.Request(waiting, args[0], message.Message)
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("no reply within %s", human.Duration(wait))
		}
		if err == nil {
			_, _, err = printer.New(s.output(ctx), s.json).Records([]client.Record{*reply})
		}
		return err
	}, completeTopics)
	return command
}
