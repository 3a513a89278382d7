package cli

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/printer"
	"github.com/siltmq/silt/pkg/client"
)

// receiver is one run of recv.
type receiver struct {
	*session
	topic, group string
	count        int
	idle, lease  time.Duration
	script       string

	hasJoined bool
}

func (p *process) recvCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "recv TOPIC --group GROUP",
		Short:      "Take messages from a group, print them and ack them",
		SuggestFor: []string{"receive", "consume"},
		Long: `Take messages from a group, print each body on a line, then ack it.

What it could not write goes back to the group. It runs until --count, --idle or
Ctrl-C, and exits 0 once its acks are confirmed.

With --exec it runs a command for each message, one at a time, with the body on
stdin and the rest in SILT_MESSAGE_ID, _TOPIC, _GROUP, _QUEUE, _OFFSET, _TIME,
_ATTEMPT, _TAG, _KEYS and _PROPERTIES (the last two as JSON). Exit status 0 acks
the message; after any other it is retried later.`,
		Example: `  silt recv orders --group billing
  silt recv orders --group billing --count 10 --json
  silt recv logs --group archive --idle 2s > app.log
  silt recv images --group thumbnails --exec 'convert - -resize 64 "$SILT_MESSAGE_OFFSET.png"'`,
		Args: takes("TOPIC"),
	}
	var r receiver
	flags := command.Flags()
	flags.StringVarP(&r.group, "group", "g", "", "join the group `NAME`, whose members share the messages")
	flags.Var(countFlag(&r.count), "count", "exit after acking this many messages")
	flags.Var(positiveDurationFlag(&r.idle), "idle", "exit after this long with nothing to receive")
	flags.Var(textFlag("COMMAND", &r.script, notEmpty), "exec", "run this with sh -c for each message, instead of printing")
	flags.Var(positiveDurationFlag(&r.lease), "lease", "how long messages stay with this process if it hangs (default: the group's lease)")
	command.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case r.group == "":
			return usagef("missing --group; to look at messages without taking them, use 'silt read'")
		case r.script != "" && r.json:
			return usagef("give --exec or --json, not both")
		}
		return nil
	}
	r.session = p.clientCommand(command, func(ctx context.Context, _ *session, args []string) error {
		if r.topic = args[0]; r.script != "" {
			return r.execEach(ctx)
		}
		return r.subscribed(ctx, r.count, r.printAll)
	}, completeTopics)
	completeFlag(command, "group", r.completion(completeGroups))
	return command
}

// subscribed runs consume as a member that takes at most limit messages, then
// waits for its acks and gives back the rest. An interrupt is no failure.
func (r *receiver) subscribed(ctx context.Context, limit int, consume func(context.Context, *client.Subscription) error) error {
	subscription, err := r.join(ctx, limit)
	if err != nil {
		return endedByInterrupt(ctx, err)
	}
	if err = endedByInterrupt(ctx, consume(ctx, subscription)); errors.Is(err, io.EOF) {
		err = nil
	}
	return both(err, subscription.Close())
}

func (r *receiver) join(ctx context.Context, limit int) (*client.Subscription, error) {
	// Only the first join may create the group: a deleted one would start again at the earliest message.
	if r.hasJoined {
		if _, err := r.describeGroup(ctx); err != nil {
			return nil, err
		}
	}
	r.hasJoined = true
	return r.client.Subscribe(ctx, r.topic, r.group, client.WithMaxMessages(limit), client.WithLease(r.lease), client.ReuseBuffers())
}

func (r *receiver) printAll(ctx context.Context, subscription *client.Subscription) error {
	out := printer.New(r.output(ctx), r.json)
	progress, stopProgress := r.outputProgress("received")
	defer stopProgress()
	for {
		deliveries, err := r.next(ctx, subscription)
		if err != nil {
			return err
		}
		for len(deliveries) > 0 {
			printed, bytes, err := out.Deliveries(deliveries)
			subscription.Ack(deliveries[:printed]...)
			if err != nil {
				return err
			}
			progress.add(printed, bytes)
			deliveries = deliveries[printed:]
		}
	}
}
