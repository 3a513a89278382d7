package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/cmd/silt/internal/printer"
	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

type stuckMessage = inGroup[*siltv1.Stuck]

func (p *process) stuckCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "stuck",
		Short: "List and settle the messages that block their ordering keys",
		Long: `List and settle the messages that block their ordering keys.

An ordered message whose attempts have run out is stuck: the later messages of
its key, or of its queue in an ordered group, wait until it is settled.`,
		Example: `  silt stuck list orders
  silt stuck retry orders --group billing --key customer-7`,
	}
	command.AddCommand(
		p.stuckListCommand(),
		p.stuckSettleCommand("retry", "Give stuck messages fresh attempts", "given fresh attempts", (*client.Client).RetryReceipts),
		p.stuckSettleCommand("ack", "Skip stuck messages, for good", "acked", (*client.Client).AckReceipts),
		p.stuckSettleCommand("dead-letter", "Move stuck messages to the dead letters", "dead-lettered",
			func(c *client.Client, ctx context.Context, receipts ...string) error {
				return c.RejectReceipts(ctx, nil, receipts...)
			}),
	)
	return command
}

func (g groupScope) stuck(ctx context.Context) iter.Seq2[stuckMessage, error] {
	return acrossGroups(ctx, g, func(group string) iter.Seq2[*siltv1.Stuck, error] {
		return allPages(func(token string) ([]*siltv1.Stuck, string, error) {
			page, err := g.admin.ListStuck(ctx, &siltv1.ListStuckRequest{Topic: g.topic, Group: group, PageSize: pageSize, PageToken: token})
			return page.GetStuck(), page.GetNextPageToken(), err
		})
	})
}

func (p *process) stuckListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "list TOPIC",
		Short:      "List stuck messages",
		SuggestFor: []string{"ls", "show"},
		Example: `  silt stuck list orders
  silt stuck list orders --group billing --json | jq .orderKey`,
	}
	p.scopedCommand(command, func(ctx context.Context, scope groupScope) error {
		header := []string{"GROUP", "KEY", "ID", "ATTEMPTS", "CAUSE", "BODY"}
		return printList(scope.session, scope.stuck(ctx), header, func(stuck stuckMessage) []string {
			stored := stuck.item.GetMessage()
			return []string{
				stuck.group, cmp.Or(stored.GetMessage().GetOrderKey(), "-"), stored.GetMessage().GetId(), human.Count(stored.GetAttempt()),
				causeCell(stuck.item.GetCause(), stuck.item.GetError()), bodyCell(stored),
			}
		}, func(stuck stuckMessage) any {
			return printer.Listed{Stored: stuck.item.GetMessage(), Extra: map[string]any{
				"group": stuck.group, "attempts": stuck.item.GetMessage().GetAttempt(), "cause": printer.Word(stuck.item.GetCause()), "error": stuck.item.GetError(),
			}}
		})
	})
	return command
}

func (p *process) stuckSettleCommand(name, short, done string, settle func(*client.Client, context.Context, ...string) error) *cobra.Command {
	command := &cobra.Command{
		Use:   name + " TOPIC (--key KEY | --id ID | --all)",
		Short: short,
		Example: fmt.Sprintf(`  silt stuck %[1]s orders --group billing --key customer-7
  silt stuck %[1]s orders --group billing --all`, name),
	}
	var keys, ids []string
	flags := command.Flags()
	flags.Var(listFlag("KEY", &keys), "key", "the message that blocks this ordering key; may be repeated")
	flags.Var(listFlag("ID", &ids), "id", "the message with this id; may be repeated")
	all := flags.Bool("all", false, "every stuck message")
	command.PreRunE = func(*cobra.Command, []string) error {
		if *all == (len(keys)+len(ids) > 0) {
			return usagef("either name messages with --key or --id, or give --all")
		}
		return nil
	}
	p.scopedCommand(command, func(ctx context.Context, scope groupScope) error {
		receipts, err := scope.stuckReceipts(ctx, keys, ids, *all)
		if err != nil {
			return err
		}
		if err := settle(scope.client, ctx, receipts...); err != nil {
			return err
		}
		return scope.report(map[string]int{"settled": len(receipts)}, "%s %s.", human.Plural(len(receipts), "stuck message"), done)
	})
	return command
}

// stuckReceipts fails if any of the keys or ids is not that of a stuck message.
func (g groupScope) stuckReceipts(ctx context.Context, keys, ids []string, all bool) (receipts []string, err error) {
	stuckKeys, stuckIDs := map[string]bool{}, map[string]bool{}
	for stuck, err := range g.stuck(ctx) {
		if err != nil {
			return nil, err
		}
		stored := stuck.item.GetMessage()
		if key, id := stored.GetMessage().GetOrderKey(), stored.GetMessage().GetId(); all || slices.Contains(keys, key) || slices.Contains(ids, id) {
			receipts, stuckKeys[key], stuckIDs[id] = append(receipts, stored.GetReceipt()), true, true
		}
	}
	return receipts, cmp.Or(requireFound("stuck message", "key", keys, stuckKeys), requireFound("stuck message", "id", ids, stuckIDs))
}
