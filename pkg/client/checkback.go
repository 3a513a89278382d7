package client

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

const (
	checksPerPoll = 32
	checkPollWait = 30 * time.Second
)

// Verdict is a producer's answer to a check-back.
type Verdict int

const (
	// Undecided says that the outcome is not known yet. The server asks again later.
	Undecided Verdict = iota
	// Commit lets the message join its topic.
	Commit
	// Rollback discards it.
	Rollback
)

// AnswerCheckBacks calls check, one call at a time, with the half messages of a producer group that have
// had no decision, whichever process began them. An error or a panic counts as Undecided.
// Once connected it outlasts any outage, and it returns nil when ctx ends.
func (c *Client) AnswerCheckBacks(ctx context.Context, topic, producerGroup string, check func(context.Context, *Delivery) (Verdict, error)) error {
	request := &siltv1.ReceiveRequest{Topic: topic, Group: producerGroup, CheckBacks: true, MaxMessages: checksPerPoll, Packed: true}
	retries := c.link.newRetrier()
	for {
		halves, err := c.link.receive(ctx, request)
		if err == nil {
			// The first poll does not wait, so that it shows at once whether there is a server.
			request.Wait, retries.endless = optionalDuration(checkPollWait), true
			retries.reset()
			c.answer(ctx, halves, check)
		} else if retries.endless {
			err = retries.pause(ctx, err)
		}
		if err != nil {
			return unlessFinished(ctx, err)
		}
	}
}

// answer sends each verdict while the next check runs, and even if ctx ends meanwhile.
func (c *Client) answer(ctx context.Context, halves []Delivery, check func(context.Context, *Delivery) (Verdict, error)) {
	var sending sync.WaitGroup
	defer sending.Wait()
	for i := range halves {
		half := halves[i].source.span(int(halves[i].index), 1)
		verdict, undecided := Undecided, setback{kind: unseen}
		if ctx.Err() == nil {
			verdict, undecided = ask(ctx, &halves[i], check)
		}
		sending.Go(func() {
			if err := c.sendVerdict(context.WithoutCancel(ctx), half, verdict, undecided); err != nil && !errors.Is(err, ErrClosed) {
				slog.WarnContext(ctx, "silt: the answer to a check-back was not taken", "error", err)
			}
		})
	}
}

func ask(ctx context.Context, half *Delivery, check func(context.Context, *Delivery) (Verdict, error)) (verdict Verdict, undecided setback) {
	failure, failed := handle(ctx, func(ctx context.Context, half *Delivery) (err error) {
		if verdict, err = check(ctx, half); err == nil && (verdict < Undecided || verdict > Rollback) {
			return fmt.Errorf("%d is not a verdict", verdict)
		}
		return err
	}, half)
	if failed {
		verdict = Undecided
	}
	return verdict, setback{kind: retried, reason: failure.reason}
}

func (c *Client) sendVerdict(ctx context.Context, half span, verdict Verdict, undecided setback) error {
	switch verdict {
	case Commit:
		return c.commits.decide(ctx, half)
	case Rollback:
		return c.rollbacks.decide(ctx, half)
	}
	_, err := c.link.calls.Release(ctx, undecided.request(ranges{half}))
	return err
}
