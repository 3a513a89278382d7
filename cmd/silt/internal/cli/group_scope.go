package cli

import (
	"context"
	"fmt"
	"iter"

	"github.com/spf13/cobra"
)

// groupScope is the groups that a command acts on: one of a topic, or all.
type groupScope struct {
	*session
	topic, only string
}

// scopedCommand makes command take TOPIC and an optional --group.
func (p *process) scopedCommand(command *cobra.Command, run func(context.Context, groupScope) error) {
	var only string
	command.Args = takes("TOPIC")
	command.Flags().VarP(textFlag("NAME", &only, notEmpty), "group", "g", "only this group, instead of all of the topic's")
	s := p.clientCommand(command, func(ctx context.Context, s *session, args []string) error {
		return run(ctx, groupScope{s, args[0], only})
	}, completeTopics)
	completeFlag(command, "group", s.completion(completeGroups))
}

// inGroup is something that a group holds.
type inGroup[T any] struct {
	group string
	item  T
}

// acrossGroups yields what list gives for each group of the scope.
func acrossGroups[T any](ctx context.Context, scope groupScope, list func(group string) iter.Seq2[T, error]) iter.Seq2[inGroup[T], error] {
	return func(yield func(inGroup[T], error) bool) {
		names, err := scope.names(ctx)
		if err != nil {
			yield(inGroup[T]{}, err)
			return
		}
		for _, name := range names {
			for item, err := range list(name) {
				if !yield(inGroup[T]{name, item}, err) {
					return
				}
			}
		}
	}
}

func (g groupScope) names(ctx context.Context) (names []string, err error) {
	if g.only != "" {
		return []string{g.only}, nil
	}
	for group, err := range g.groups(ctx, g.topic) {
		if err != nil {
			return nil, err
		}
		names = append(names, group.GetName())
	}
	return names, nil
}

func requireFound(noun, kind string, names []string, found map[string]bool) error {
	for _, name := range names {
		if !found[name] {
			return fmt.Errorf("no %s has the %s %q; nothing was changed", noun, kind, name)
		}
	}
	return nil
}
