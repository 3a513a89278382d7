package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/memory"
	"github.com/siltmq/silt/services/node"
)

const (
	idleCheckInterval = 2 * time.Second
	bucketSpellings   = "PATH, s3://BUCKET/PREFIX or http[s]://HOST:PORT/BUCKET/PREFIX"
)

func (p *process) serveCommand() *cobra.Command {
	config := node.DefaultConfig()
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the server",
		Long: `Run the server.

SIGINT or SIGTERM stops it cleanly, after offloading everything to the bucket.
A second signal gives up on that; the data directory then holds the rest.`,
		Example: `  silt serve
  silt serve --data /var/lib/silt --bucket s3://acme-queues/prod --hot-bytes 8GiB
  AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=... silt serve --bucket http://127.0.0.1:9000/silt/dev`,
		Args: takes(),
		RunE: func(command *cobra.Command, _ []string) error { return p.serve(command.Context(), config) },
	}
	flags := command.Flags()
	flags.Var(textFlag("DIR", &config.DataDir, notEmpty), "data", "directory for the log and its index")
	flags.Var(textFlag("ADDR", &config.Listen, notEmpty), "listen", "loopback address of the API; port 0 picks a free one")
	flags.Var(textFlag("LOCATION", &config.Bucket, notEmpty), "bucket", bucketSpellings+" (default DIR/bucket)")
	flags.Var(textFlag("MODE", &config.Durability, checkDurability), "durability", "answer a send after fsync (disk) or after the write (buffered)")
	flags.Var(sizeFlag(&config.SegmentBytes), "segment-bytes", "seal and offload a segment at this size")
	flags.Var(positiveDurationFlag(&config.SegmentAge), "segment-age", "seal and offload a segment at this age")
	flags.Var(sizeFlag(&config.HotBytes), "hot-bytes", "how much of the log to keep on disk once it is in the bucket")
	flags.Var(sizeFlag(&config.ReserveBytes), "reserve-bytes", "refuse sends when less disk than this is free; 0, the default, is 4 segments + 32 MiB")
	flags.Var(sizeFlag(&config.MaxBodyBytes), "max-body-bytes", "largest message body")
	flags.BoolVar(&config.AutoCreate, "auto-create", config.AutoCreate, "create topics and groups on first use; --auto-create=false turns it off")
	flags.BoolVar(&config.Profiling, "pprof", config.Profiling, "serve Go profiles under /debug/pprof/")
	completeFlag(command, "data", cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs))
	completeFlag(command, "bucket", cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs))
	completeFlag(command, "durability", words(node.DurabilityDisk, node.DurabilityBuffered))
	return command
}

func checkDurability(mode string) error {
	if mode != node.DurabilityDisk && mode != node.DurabilityBuffered {
		return errors.New("expected disk or buffered")
	}
	return nil
}

func (p *process) serve(ctx context.Context, config node.Config) error {
	log := slog.New(slog.NewTextHandler(p.stderr, nil))
	config.Logger = log
	endGrowth := memory.Growing()
	server, err := node.Start(ctx, config)
	if endGrowth(); err != nil {
		return err
	}
	log.Info("ready", "url", server.URL(), "data", config.DataDir, "durability", config.Durability)

	serving, stopServing := context.WithCancel(ctx)
	var background sync.WaitGroup
	background.Go(func() { memory.ReturnWhenIdle(serving, idleCheckInterval) })
	defer background.Wait()
	defer stopServing()

	select {
	case <-server.Failed():
		if err := server.Close(ctx); err != nil {
			return fmt.Errorf("the server failed: %s", err.Error())
		}
		return errors.New("the server failed")
	case <-ctx.Done():
	}
	log.Info("stopping: offloading everything to the bucket; signal again to give up")
	if err := server.Close(p.abort); err != nil {
		// Not wrapped: a cancelled context in it would be reported as a bare interrupt.
		return errors.New(err.Error())
	}
	log.Info("stopped")
	return nil
}
