package cli

import (
	"context"
	"fmt"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/client"
)

// execEach joins the group afresh for each message. Nothing is prefetched, so a slow command holds
// back no other member, nothing overtakes a failure, and each ack is confirmed before the next command.
func (r *receiver) execEach(ctx context.Context) error {
	for acked := 0; r.count == 0 || acked < r.count; {
		if err := r.join(ctx, 1); err != nil {
			return err
		}
		deliveries, err := r.next(ctx)
		if err != nil {
			return err
		}
		delivery := &deliveries[0]
		switch failure := r.handle(ctx, delivery); {
		case failure == nil:
			r.subscription.Ack(*delivery)
			acked++
		case r.stdoutIsClosed():
			return errClosedPipe
		case ctx.Err() != nil: // Ctrl-C reaches the command too, and is not the message's fault
			return ctx.Err()
		default:
			r.notef("queue %d, offset %d, attempt %d: %s; %s",
				delivery.Queue, delivery.Offset, delivery.Attempt(), withoutStderr(failure), r.outlook(ctx, delivery))
			r.subscription.Fail(failure, *delivery)
		}
	}
	return nil
}

func (r *receiver) handle(ctx context.Context, delivery *client.Delivery) error {
	run := script{process: r.process, text: r.script, topic: r.topic, group: r.joinedGroup()}
	if !r.reply {
		return run.on(ctx, delivery, r.stdout)
	}
	output := tail{limit: batch.LargestMaxBodyBytes + 1} // whatever was cut is then too large to send
	if err := run.on(ctx, delivery, &output); err != nil {
		return err
	}
	if err := r.client.Reply(r.abort, delivery.Record, client.Message{Body: output.bytes()}); err != nil {
		return fmt.Errorf("cannot reply: %w", err)
	}
	return nil
}

// outlook says what becomes of a message that has failed. It cannot be sure of a last attempt, since some lost leases do not count.
func (r *receiver) outlook(ctx context.Context, delivery *client.Delivery) string {
	group, err := r.describeGroup(ctx)
	switch settings := group.GetSettings(); {
	case err != nil: // the next join reports it
		return "it goes back to the group"
	case settings.GetMaxAttempts() == 0 || delivery.Attempt() < int(settings.GetMaxAttempts()):
		return "it will be retried"
	case (settings.GetOrdered() || delivery.OrderKey() != "") && !settings.GetDeadLetterOrdered():
		return "its attempts may have run out, see 'silt stuck list'"
	}
	return "its attempts may have run out, see 'silt dlq list'"
}
