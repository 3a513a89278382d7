package cli

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/demo"
	"github.com/siltmq/silt/cmd/silt/internal/display"
)

func (p *process) demoCommand() *cobra.Command {
	var (
		run    demo.Demo
		asJSON bool
	)
	command := &cobra.Command{
		Use:   "demo",
		Short: "Send, offload, consume and replay a million messages, on a server of its own",
		Long: `Send, offload, consume and replay a million messages, on a server of its own.

It uses a temporary directory and a free port, checks that the bytes come back
unchanged, and deletes what it made.`,
		Example: `  silt demo
  AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=... silt demo --bucket http://127.0.0.1:9000/silt`,
		Args: takes(),
		RunE: func(command *cobra.Command, _ []string) error {
			stopProgress := func() {}
			defer func() { stopProgress() }()
			run.Logger = slog.New(slog.NewTextHandler(p.stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
			run.Begin = func(name string) {
				stopProgress = display.Progress(p.stderr, func(elapsed time.Duration) string { return stepHeading(name, elapsed.Seconds()) })
			}
			run.End = func(step demo.Step) error {
				stopProgress()
				if asJSON {
					return p.printJSON(step)
				}
				_, err := fmt.Fprintf(p.stdout, "%s  %s\n", stepHeading(step.Name, step.Seconds), display.Safe(step.Summary))
				return outputError(err)
			}
			return run.Run(command.Context(), p.abort)
		},
	}
	command.Flags().Var(textFlag("LOCATION", &run.Bucket, notEmpty), "bucket", "use a fresh prefix under "+bucketSpellings)
	command.Flags().BoolVar(&asJSON, "json", false, "print each step as a JSON object")
	completeFlag(command, "bucket", cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs))
	return command
}

func stepHeading(name string, seconds float64) string {
	return fmt.Sprintf("%-8s %5.2fs", name, seconds)
}
