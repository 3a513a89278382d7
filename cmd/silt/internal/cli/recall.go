package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/pkg/client"
	"github.com/siltmq/silt/pkg/refusal"
)

func (p *process) recallCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "recall TOPIC HANDLE...",
		Short:      "Withdraw delayed messages that are not due yet",
		SuggestFor: []string{"cancel"},
		Long: `Withdraw delayed messages that are not due yet.

'silt send' prints the handle of a delayed message, and 'silt lookup' finds it again.`,
		Example: `  handle=$(silt send reminders 'renew' --delay 30d)
  silt recall reminders "$handle"`,
		Args: takes("TOPIC", "HANDLE..."),
	}
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		return s.applyToEach(args[1:], "message", "recalled", func(handle string) error { return s.client.Recall(ctx, args[0], handle) })
	}, completeTopics)
	return command
}

// applyToEach goes on past a name that is refused, and then fails.
func (s *session) applyToEach(names []string, noun, done string, apply func(name string) error) error {
	applied := 0
	for _, name := range names {
		switch err := apply(name); {
		case err == nil:
			applied++
		case len(names) == 1:
			return err
		case !refusal.Is(err) || errors.Is(err, client.ErrUnavailable):
			return fmt.Errorf("%s: %w; %s %s before it", name, err, human.Plural(applied, noun), done)
		default:
			s.notef("%s: %v", name, err)
		}
	}
	if applied < len(names) {
		return fmt.Errorf("only %s of %s %s", human.Count(applied), human.Plural(len(names), noun), done)
	}
	return s.report(map[string]int{noun + "s": applied}, "%s %s.", human.Plural(applied, noun), done)
}
