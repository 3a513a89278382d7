package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/cmd/silt/internal/printer"
	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// verdictBytes is how much of a check's output is kept.
const verdictBytes = 256

func (p *process) txCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "tx",
		Short:      "List and decide transactions, and answer check-backs",
		SuggestFor: []string{"transaction", "transactions"},
		Example: `  id=$(silt send orders 'order 17' --transaction shop)
  silt tx commit "$id"`,
	}
	command.AddCommand(
		p.txListCommand(), p.txAnswerCommand(),
		p.txDecideCommand("commit", "Let half messages join their topic", "committed", (*client.Client).Commit),
		p.txDecideCommand("rollback", "Discard half messages", "rolled back", (*client.Client).Rollback),
	)
	return command
}

func (p *process) txListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "list TOPIC",
		Short:      "List a topic's undecided transactions, parked ones included",
		SuggestFor: []string{"ls", "show"},
		Example: `  silt tx list orders
  silt tx list orders --parked --json | jq -r .transaction | xargs silt tx rollback`,
		Args: takes("TOPIC"),
	}
	parked := command.Flags().Bool("parked", false, "only those that are no longer checked")
	p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		transactions := allPages(func(token string) ([]*siltv1.Transaction, string, error) {
			page, err := s.admin.ListTransactions(ctx, &siltv1.ListTransactionsRequest{Topic: args[0], OnlyParked: *parked, PageSize: pageSize, PageToken: token})
			return page.GetTransactions(), page.GetNextPageToken(), err
		})
		header := []string{"TRANSACTION", "PRODUCER GROUP", "TIME", "CHECKS", "STATE", "BODY"}
		return printList(s, transactions, header, func(transaction *siltv1.Transaction) []string {
			half, state := transaction.GetMessage(), "open"
			if transaction.GetParked() {
				state = "parked"
			}
			return []string{half.GetReceipt(), transaction.GetProducerGroup(), localTime(half.GetTime()), human.Count(half.GetAttempt()), state, bodyCell(half)}
		}, func(transaction *siltv1.Transaction) any {
			half := transaction.GetMessage()
			half.Offset = nil // it has no place in the topic yet
			return printer.Listed{Stored: half, Extra: map[string]any{
				"transaction": half.GetReceipt(), "producerGroup": transaction.GetProducerGroup(), "checks": half.GetAttempt(), "parked": transaction.GetParked(),
			}}
		})
	}, completeTopics)
	return command
}

func (p *process) txDecideCommand(name, short, done string, decide func(*client.Client, context.Context, string) error) *cobra.Command {
	command := &cobra.Command{
		Use:   name + " TRANSACTION...",
		Short: short,
		Long: short + `.

The first decision wins: repeating it is harmless, and the opposite one fails.`,
		Example: "  silt tx " + name + ` "$(silt send orders 'order 17' --transaction shop)"`,
		Args:    takes("TRANSACTION..."),
	}
	p.clientCommand(command, func(ctx context.Context, s *session, ids []string) error {
		return s.applyToEach(ids, "transaction", done, func(id string) error { return decide(s.client, ctx, id) })
	})
	return command
}

func (p *process) txAnswerCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "answer TOPIC PRODUCER_GROUP --exec COMMAND",
		Short:      "Answer a producer group's check-backs with a command",
		SuggestFor: []string{"check"},
		Long: `Answer a producer group's check-backs with a command, until Ctrl-C.

The command gets each undecided message as with 'silt recv --exec'. To decide, it
prints commit or rollback and exits 0. After anything else it is asked again later.`,
		Example: `  silt tx answer orders shop --exec 'grep -qxF "$(cat)" paid.txt && echo commit'`,
		Args:    takes("TOPIC", "PRODUCER_GROUP"),
	}
	check := script{process: p}
	command.Flags().Var(textFlag("COMMAND", &check.text, notEmpty), "exec", "run this with sh -c for each check-back")
	command.PreRunE = func(_ *cobra.Command, args []string) error {
		if check.topic, check.group = args[0], args[1]; check.text == "" {
			return usagef("missing --exec")
		}
		return nil
	}
	p.clientCommand(command, func(ctx context.Context, s *session, _ []string) error {
		return s.untilInterrupted(ctx, func(ctx context.Context) error {
			return s.client.AnswerCheckBacks(ctx, check.topic, check.group, func(ctx context.Context, half *client.Delivery) (client.Verdict, error) {
				verdict, word, err := check.verdictOn(ctx, half)
				if err != nil {
					word = fmt.Sprintf("undecided (%v)", withoutStderr(err))
				}
				s.notef("message %s, check %d: %s", half.ID(), half.Attempt(), word)
				return verdict, err
			})
		})
	}, completeTopics)
	return command
}

// verdictOn goes by what the command prints. An exit status would take a command that broke for one that said no.
func (s script) verdictOn(ctx context.Context, half *client.Delivery) (client.Verdict, string, error) {
	output := tail{limit: verdictBytes}
	if err := s.on(ctx, half, &output); err != nil {
		return client.Undecided, "", err
	}
	switch word := strings.TrimSpace(string(output.bytes())); word {
	case "commit":
		return client.Commit, word, nil
	case "rollback":
		return client.Rollback, word, nil
	case "":
		return client.Undecided, "undecided", nil
	default:
		return client.Undecided, "", fmt.Errorf("the command printed %q, not commit or rollback", word)
	}
}
