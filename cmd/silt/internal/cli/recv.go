package cli

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/siltmq/silt/cmd/silt/internal/printer"
	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// receiver is one run of recv.
type receiver struct {
	*session
	topic, group string
	count        int
	idle, lease  time.Duration
	script       string
	reply        bool
	tags, sql    string
	ordered      bool
	broadcast    broadcast

	subscription *client.Subscription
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
_POSITION, _ATTEMPT, _TAG, _ORDER_KEY, _DEDUP_ID, _PRIORITY, _DUE, _TTL and, as
JSON, _KEYS, _PROPERTIES and _DEAD_LETTER. Exit status 0 acks the message; after
any other it is retried later, until the group's attempts run out.

--filter, --sql and --ordered become the group's settings, and are refused while
it has members with others. Without them, the group is taken as it is.`,
		Example: `  silt recv orders --group billing
  silt recv orders --group billing --count 10 --json
  silt recv logs --group archive --idle 2s > app.log
  silt recv orders --group refunds --filter 'returned || cancelled' --sql 'total > 100'
  silt recv settings --group caches --broadcast web-1
  silt recv images --group thumbnails --exec 'convert - -resize 64 "$SILT_MESSAGE_OFFSET.png"'`,
	}
	var r receiver
	flags := command.Flags()
	flags.StringVarP(&r.group, "group", "g", "", "join the group `NAME`, whose members share the messages")
	flags.Var(countFlag(&r.count), "count", "exit after acking this many messages")
	flags.Var(positiveDurationFlag(&r.idle), "idle", "exit after this long with nothing to receive")
	flags.Var(textFlag("COMMAND", &r.script, notEmpty), "exec", "run this with sh -c for each message, instead of printing")
	flags.Var(positiveDurationFlag(&r.lease), "lease", "how long messages stay with this process if it hangs (default: the group's lease)")
	flags.BoolVar(&r.reply, "reply", false, "with --exec, send the command's stdout to the 'silt request' that is waiting for it")
	flags.Var(tagsFlag(&r.tags), "filter", "take only messages with these tags, as in 'A || B'; '*' is all")
	flags.Var(sqlFlag(&r.sql), "sql", "take only messages whose properties meet this SQL92 condition")
	flags.BoolVar(&r.ordered, "ordered", false, "deliver each queue in order, as if its messages had one ordering key")
	r.broadcast.addFlags(flags)
	command.Args = func(command *cobra.Command, args []string) error {
		if args = r.broadcast.takeName(args); len(args) > 0 {
			r.topic = args[0]
		}
		return takes("TOPIC")(command, args)
	}
	command.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case r.group == "":
			return usagef("missing --group; to look at messages without taking them, use 'silt read'")
		case r.script != "" && r.json:
			return usagef("give --exec or --json, not both")
		case r.reply && r.script == "":
			return usagef("--reply goes with --exec")
		case flags.Changed("filter") && r.tags == "", flags.Changed("sql") && r.sql == "":
			return usagef("--filter and --sql cannot be empty; to take every message, give --filter '*'")
		}
		return r.broadcast.check()
	}
	r.session = p.clientCommand(command, func(ctx context.Context, _ *session, _ []string) error {
		consume := r.printAll
		if r.script != "" {
			consume = r.execEach
		}
		err := endedByInterrupt(ctx, consume(ctx))
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return both(err, r.leave())
	}, completeTopics)
	completeFlag(command, "group", r.completion(completeGroups))
	return command
}

// join makes the receiver a member that takes at most limit messages. It then ends the membership
// that it had, so that the group is never without a member, which would let another change its filter.
func (r *receiver) join(ctx context.Context, limit int, options ...client.ConsumeOption) error {
	previous := r.subscription
	// Only the first join may create the group: a deleted one would start again at the earliest message.
	if previous != nil {
		if _, err := r.describeGroup(ctx); err != nil {
			return err
		}
	}
	options = append(options, client.WithMaxMessages(limit), client.WithLease(r.lease), client.ReuseBuffers())
	if r.tags != "" {
		options = append(options, client.WithTags(r.tags))
	}
	if r.sql != "" {
		options = append(options, client.WithSQL(r.sql))
	}
	if r.ordered {
		options = append(options, client.Ordered())
	}
	if r.broadcast.name != "" {
		options = append(options, client.Broadcast(r.broadcast.name), client.WithIdleExpiry(r.broadcast.idleExpiry))
	}
	subscription, err := r.client.Subscribe(ctx, r.topic, r.group, options...)
	if err != nil {
		return err
	}
	if r.subscription = subscription; previous != nil {
		return previous.Close()
	}
	return nil
}

// leave waits for the acks, and gives back the rest.
func (r *receiver) leave() error {
	if r.subscription == nil {
		return nil
	}
	if err := r.subscription.Close(); err != nil || !r.broadcast.madeUp {
		return err
	}
	// Nobody can come back to this position, and it would pin messages until it expired.
	_, err := r.admin.DeleteGroup(r.abort, &siltv1.DeleteGroupRequest{Topic: r.topic, Name: r.joinedGroup()})
	if errors.Is(err, client.ErrNotFound) {
		return nil
	}
	return err
}

// joinedGroup is the group's name on the server.
func (r *receiver) joinedGroup() string {
	if r.broadcast.name == "" {
		return r.group
	}
	return r.group + "@" + r.broadcast.name
}

func (r *receiver) describeGroup(ctx context.Context) (*siltv1.Group, error) {
	return r.getGroup(ctx, r.topic, r.joinedGroup())
}

func (r *receiver) printAll(ctx context.Context) error {
	if err := r.join(ctx, r.count, client.Sequential()); err != nil {
		return err
	}
	out := printer.New(r.output(ctx), r.json)
	progress, stopProgress := r.outputProgress("received")
	defer stopProgress()
	for {
		deliveries, err := r.next(ctx)
		if err != nil {
			return err
		}
		for len(deliveries) > 0 {
			printed, bytes, err := out.Deliveries(deliveries)
			r.subscription.Ack(deliveries[:printed]...)
			if err != nil {
				return err
			}
			progress.add(printed, bytes)
			deliveries = deliveries[printed:]
		}
	}
}
