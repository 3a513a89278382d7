package cli

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/display"
)

const (
	// The user's prompt is frozen while completion waits for the server.
	completionTimeout = time.Second
	maxCompletions    = pageSize
)

// completer gives the names on the server that could follow args and start with prefix.
type completer func(ctx context.Context, s *session, args []string, prefix string) []string

func completeTopics(ctx context.Context, s *session, _ []string, prefix string) []string {
	return namesStarting(s.topics(ctx, prefix), prefix)
}

func completeGroups(ctx context.Context, s *session, args []string, prefix string) []string {
	if len(args) == 0 {
		return nil
	}
	return namesStarting(s.groups(ctx, args[0]), prefix)
}

func namesStarting[T interface{ GetName() string }](items iter.Seq2[T, error], prefix string) (names []string) {
	for item, err := range items {
		if err != nil || len(names) == maxCompletions {
			break
		}
		if name := item.GetName(); strings.HasPrefix(name, prefix) && display.Safe(name) == name {
			names = append(names, name)
		}
	}
	return names
}

// completion asks the server that the command line so far points at. Failures give no names.
func (s *session) completion(complete completer) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if s.applyEnvironment(command) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		s.timeout = 0
		if s.open() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer s.close()
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		return complete(ctx, s, args, prefix), cobra.ShellCompDirectiveNoFileComp
	}
}

func words(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

func completeFlag(command *cobra.Command, name string, complete cobra.CompletionFunc) {
	if err := command.RegisterFlagCompletionFunc(name, complete); err != nil {
		panic(err) // the flag's name is misspelt
	}
}
