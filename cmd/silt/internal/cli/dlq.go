package cli

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/display"
	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/cmd/silt/internal/printer"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

type deadLetter = inGroup[*siltv1.StoredMessage]

func (p *process) dlqCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "dlq",
		Short:      "List, redrive and purge dead letters",
		SuggestFor: []string{"dead-letter", "dead-letters"},
		Long: `List, redrive and purge dead letters: the messages that a group has given up.

TOPIC is the one that they were sent to, not the dead-letter topic.`,
		Example: `  silt dlq list orders
  silt dlq redrive orders --group billing`,
	}
	command.AddCommand(
		p.dlqListCommand(),
		p.dlqSettleCommand("redrive", "Give dead letters back to their group, with fresh attempts", "redriven", groupScope.redrive),
		p.dlqSettleCommand("purge", "Discard dead letters", "purged", groupScope.purge),
	)
	return command
}

func (g groupScope) deadLetters(ctx context.Context) iter.Seq2[deadLetter, error] {
	return acrossGroups(ctx, g, func(group string) iter.Seq2[*siltv1.StoredMessage, error] {
		return allPages(func(token string) ([]*siltv1.StoredMessage, string, error) {
			page, err := g.admin.ListDeadLetters(ctx, &siltv1.ListDeadLettersRequest{Topic: g.topic, Group: group, PageSize: pageSize, PageToken: token})
			return page.GetMessages(), page.GetNextPageToken(), err
		})
	})
}

func (p *process) dlqListCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "list TOPIC",
		Short:      "List dead letters, each group's oldest first",
		SuggestFor: []string{"ls", "show"},
		Example: `  silt dlq list orders
  silt dlq list orders --group billing --json | jq .deadLetter.error`,
	}
	p.scopedCommand(command, func(ctx context.Context, scope groupScope) error {
		header := []string{"GROUP", "ID", "TIME", "ATTEMPTS", "CAUSE", "BODY"}
		return printList(scope.session, scope.deadLetters(ctx), header, func(letter deadLetter) []string {
			stored, death := letter.item, letter.item.GetDeadLetter()
			return []string{
				letter.group, stored.GetMessage().GetId(), localTime(stored.GetTime()), human.Count(death.GetAttempts()),
				causeCell(death.GetCause(), death.GetError()), bodyCell(stored),
			}
		}, func(letter deadLetter) any { return printer.Listed{Stored: letter.item} })
	})
	return command
}

func causeCell(cause siltv1.Cause, said string) string {
	if said == "" {
		return printer.Word(cause)
	}
	return printer.Word(cause) + ": " + display.Clip(said, errorCellWidth)
}

// dlqSettleCommand makes redrive or purge. Given no ids, settle takes all of a group's dead letters.
func (p *process) dlqSettleCommand(name, short, done string, settle func(_ groupScope, _ context.Context, group string, ids []string) (uint64, error)) *cobra.Command {
	command := &cobra.Command{
		Use:   name + " TOPIC",
		Short: short,
		Example: fmt.Sprintf(`  silt dlq %[1]s orders --group billing
  silt dlq %[1]s orders --group billing --id order-17 --id order-18`, name),
	}
	var ids []string
	command.Flags().Var(listFlag("ID", &ids), "id", "only the message with this id; may be repeated")
	all := command.Flags().Bool("all", false, "every dead letter, as when no --id is given")
	command.PreRunE = func(*cobra.Command, []string) error {
		if *all && len(ids) > 0 {
			return usagef("give --id or --all, not both")
		}
		return nil
	}
	p.scopedCommand(command, func(ctx context.Context, scope groupScope) error {
		byGroup, err := scope.idsByGroup(ctx, ids)
		if err != nil {
			return err
		}
		var total uint64
		for _, group := range slices.Sorted(maps.Keys(byGroup)) {
			count, err := settle(scope, ctx, group, byGroup[group])
			if err != nil && total > 0 {
				return fmt.Errorf("%w; %s %s before group %q", err, human.Plural(total, "dead letter"), done, group)
			} else if err != nil {
				return err
			}
			total += count
		}
		return scope.report(map[string]uint64{done: total}, "%s %s.", human.Plural(total, "dead letter"), done)
	})
	return command
}

// idsByGroup gives the groups to act on, each with its part of ids, since a group refuses an id that it lacks.
func (g groupScope) idsByGroup(ctx context.Context, ids []string) (map[string][]string, error) {
	byGroup := map[string][]string{}
	if len(ids) == 0 || g.only != "" {
		names, err := g.names(ctx)
		for _, name := range names {
			byGroup[name] = ids
		}
		return byGroup, err
	}
	found := map[string]bool{}
	for letter, err := range g.deadLetters(ctx) {
		if err != nil {
			return nil, err
		}
		if id := letter.item.GetMessage().GetId(); slices.Contains(ids, id) {
			byGroup[letter.group], found[id] = append(byGroup[letter.group], id), true
		}
	}
	return byGroup, requireFound("dead letter", "id", ids, found)
}

func (g groupScope) redrive(ctx context.Context, group string, ids []string) (uint64, error) {
	response, err := g.admin.RedriveDeadLetters(ctx, &siltv1.RedriveDeadLettersRequest{Topic: g.topic, Group: group, Ids: ids, All: len(ids) == 0})
	return response.GetRedriven(), err
}

func (g groupScope) purge(ctx context.Context, group string, ids []string) (uint64, error) {
	response, err := g.admin.PurgeDeadLetters(ctx, &siltv1.PurgeDeadLettersRequest{Topic: g.topic, Group: group, Ids: ids, All: len(ids) == 0})
	return response.GetPurged(), err
}
