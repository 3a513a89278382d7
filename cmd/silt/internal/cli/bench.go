package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/bench"
	"github.com/siltmq/silt/cmd/silt/internal/display"
	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/pkg/batch"
)

const (
	defaultBenchDuration = 5 * time.Second
	maxBenchSenders      = 10_000
)

func (p *process) benchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "bench",
		Short: "Measure a server's rate and latency",
		Long: `Measure a server's rate and latency with incompressible messages.

It creates a topic with a random name, and deletes it afterwards. The load is
real: it fills the server's disk and bucket as any other messages would.`,
		Example: `  silt bench
  silt bench --size 1KiB --consume --duration 30s
  silt bench --senders 64 --count 100000 --json`,
		Args: takes(),
	}
	config := bench.Config{Size: 128}
	flags := command.Flags()
	flags.Var(sizeFlag(&config.Size), "size", "length of each body")
	flags.Var(positiveDurationFlag(&config.Duration), "duration", "stop sending after this long (default 5s, unless --count is given)")
	flags.Var(countFlag(&config.Count), "count", "stop sending after this many messages")
	flags.Var(numberFlag(&config.Senders, 0, maxBenchSenders), "senders", "use this many senders that each wait for the reply, instead of pipelining")
	flags.BoolVar(&config.Consume, "consume", false, "also receive and ack every message")
	command.PreRunE = func(*cobra.Command, []string) error {
		if config.Size > batch.LargestMaxBodyBytes {
			return usagef("--size is over %s, the most that any server takes", human.Size(batch.LargestMaxBodyBytes))
		}
		return nil
	}
	p.clientCommand(command, func(ctx context.Context, s *session, _ []string) error {
		if config.Duration == 0 && config.Count == 0 {
			config.Duration = defaultBenchDuration
		}
		run := bench.New(s.client, config)
		stopProgress := display.Progress(s.stderr, func(elapsed time.Duration) string {
			return progressLine("sent", run.Sent(), run.Sent()*uint64(config.Size), elapsed)
		})
		result, err := run.Run(ctx)
		stopProgress()
		if err != nil {
			return err
		}
		return s.showBench(config, result)
	})
	return command
}

func (s *session) showBench(config bench.Config, result bench.Result) error {
	workload, sending := "produce", "pipelined"
	if config.Consume {
		workload = "produce-consume-ack"
	}
	if config.Senders > 0 {
		sending = human.Plural(config.Senders, "sender")
	}
	bytes, seconds := result.Messages*uint64(config.Size), result.Elapsed.Seconds()
	object := map[string]any{
		"workload": workload, "size": config.Size, "senders": config.Senders, "messages": result.Messages, "seconds": seconds,
		"messagesPerSecond": float64(result.Messages) / seconds, "bytesPerSecond": float64(bytes) / seconds,
	}
	var summary, latencies display.Table
	summary.Add("Workload", fmt.Sprintf("%s, %s, %s bodies", workload, sending, human.Size(config.Size)))
	summary.Add("Messages", fmt.Sprintf("%s in %s", human.Count(result.Messages), human.Elapsed(result.Elapsed)))
	summary.Add("Rate", human.Rate(result.Messages, bytes, result.Elapsed))
	latencies.Add("LATENCY", "P50", "P90", "P99", "P99.9", "MAX", "SAMPLES")
	add := func(name string, l *bench.Latency) {
		if l == nil {
			return
		}
		latencies.Add(name, human.Elapsed(l.P50), human.Elapsed(l.P90), human.Elapsed(l.P99), human.Elapsed(l.P999), human.Elapsed(l.Max), human.Count(l.Samples))
		object[name+"Latency"] = map[string]any{
			"p50": l.P50.Seconds(), "p90": l.P90.Seconds(), "p99": l.P99.Seconds(), "p999": l.P999.Seconds(), "max": l.Max.Seconds(), "samples": l.Samples,
		}
	}
	add("send", result.Send)
	add("delivery", result.Delivery)
	return s.show(object, &summary, &latencies)
}
