package load

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// PostSize is how many bodies one call of Client.Post gets. The driver's own costs are spread over them.
	PostSize = 64
	// MaxLead is how far the producer may be ahead of the consumer, in messages that are due.
	MaxLead = 50_000
	// resumeRoom is the room for which a producer at MaxLead waits, so that it is not woken for each post.
	resumeRoom = 1024

	manySenders = 64
)

// undue remembers the posts whose messages may still be held back by a delay.
type undue struct {
	delay time.Duration
	posts []time.Time
}

// dueOf is called before each post, and says how many of the messages sent so far must be due.
func (u *undue) dueOf(sent int64) int64 {
	if u.delay == 0 {
		return sent
	}
	now := time.Now()
	for len(u.posts) > 0 && now.Sub(u.posts[0]) >= u.delay {
		u.posts = u.posts[1:]
	}
	due := sent - int64(len(u.posts))*PostSize
	u.posts = append(u.posts, now)
	return due
}

// Pipeline posts messages for as long as more allows, given how many it has posted, and
// waits until all are acknowledged and, if there is a consumer, consumed.
func (s *Session) Pipeline(ctx context.Context, more func(posted int64) bool) error {
	ctx, release := s.guard(ctx)
	defer release()
	bodies := make([][]byte, PostSize)
	for start := s.sent; more(s.sent-start) && ctx.Err() == nil; {
		if due := s.undue.dueOf(s.sent); s.consumer != nil && due+PostSize-s.tally.Consumed.Load() > MaxLead {
			if err := s.tally.Consumed.await(ctx, due+resumeRoom-MaxLead); err != nil {
				return fmt.Errorf("wait for the consumer: %w", err)
			}
		}
		for i := range bodies {
			bodies[i] = s.bodies.Next()
		}
		s.sent += PostSize
		if err := s.client.Post(ctx, bodies); err != nil {
			return fmt.Errorf("send: %w", cmp.Or(context.Cause(ctx), err))
		}
	}
	if err := s.tally.Acked.await(ctx, s.sent); err != nil {
		return fmt.Errorf("%d of %d messages acknowledged: %w", s.Acked(), s.sent, err)
	}
	if s.consumer != nil {
		if err := s.tally.Consumed.await(ctx, s.sent); err != nil {
			return fmt.Errorf("%d of %d messages consumed: %w", s.tally.Consumed.Load(), s.sent, err)
		}
	}
	return context.Cause(ctx)
}

// Drain waits for what has been sent as Pipeline does, and posts nothing.
func (s *Session) Drain(ctx context.Context) error {
	return s.Pipeline(ctx, func(int64) bool { return false })
}

// Fill pipelines at least so many bytes of bodies.
func (s *Session) Fill(ctx context.Context, bytes int64) error {
	return s.Pipeline(ctx, func(posted int64) bool { return posted*int64(s.bodies.size) < bytes })
}

// For makes Pipeline post for a duration from now, and at least once.
func For(duration time.Duration) func(int64) bool {
	start := time.Now()
	return func(posted int64) bool { return posted == 0 || time.Since(start) < duration }
}

// sendAndWait runs senders that each wait for a reply before the next send, and returns every latency.
func (s *Session) sendAndWait(ctx context.Context, senders int, duration time.Duration) ([]time.Duration, error) {
	ctx, release := s.guard(ctx)
	defer release()
	group, ctx := errgroup.WithContext(ctx)
	latencies := make([][]time.Duration, senders)
	deadline := time.Now().Add(duration)
	if len(s.shares) != senders {
		s.shares = s.bodies.split(senders)
	}
	for i, bodies := range s.shares {
		group.Go(func() error {
			var own []time.Duration
			for last := time.Now(); len(own) == 0 || last.Before(deadline); {
				if err := cmp.Or(s.client.Send(ctx, bodies.Next()), ctx.Err()); err != nil {
					return fmt.Errorf("send: %w", err)
				}
				now := time.Now()
				own, last = append(own, now.Sub(last)), now
			}
			latencies[i] = own
			return nil
		})
	}
	err := group.Wait()
	all := slices.Concat(latencies...)
	s.sent += int64(len(all))
	s.tally.Acked.Add(len(all))
	return all, err
}
