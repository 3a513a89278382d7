package client

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"runtime/debug"

	"golang.org/x/sync/errgroup"
)

// Consume calls handler with the messages that a group gives this member. If the handler
// returns nil, the message is acked. After an error or a panic it comes back later:
// in 1 s, doubling with each attempt up to 10 min. Leases are extended while handlers run.
//
// Once connected, Consume outlasts any outage. When ctx ends, or WithMaxMessages have been
// handled, it waits for the running handlers, gives back what none has begun, and returns
// nil once its acks are confirmed. Handlers are given ctx.
func (c *Client) Consume(ctx context.Context, topic, group string, handler func(context.Context, *Delivery) error, options ...ConsumeOption) error {
	subscription, err := c.Subscribe(ctx, topic, group, options...)
	if err != nil {
		return unlessFinished(ctx, err)
	}
	var workers errgroup.Group
	for range subscription.settings.concurrency {
		workers.Go(func() error { return unlessFinished(ctx, subscription.serve(ctx, handler)) })
	}
	err = workers.Wait()
	if closeErr := subscription.Close(); closeErr != nil {
		return closeErr
	}
	return err
}

func unlessFinished(ctx context.Context, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// serve takes one message at a time, so that the rest stay free for other workers, or to be given back.
func (s *Subscription) serve(ctx context.Context, handler func(context.Context, *Delivery) error) error {
	s.mu.Lock()
	for {
		taken, err := s.take(ctx, 1)
		if s.mu.Unlock(); err != nil {
			return err
		}
		// The handler may overwrite what it is given.
		from, index, named := taken[0].source, int(taken[0].index), &s.retries
		if handle(ctx, handler, &taken[0]) {
			named = &s.acks
		}
		s.mu.Lock()
		s.inventory.settleOne(from, index, named)
		s.window.settled++
	}
}

func handle(ctx context.Context, handler func(context.Context, *Delivery) error, delivery *Delivery) (handled bool) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.ErrorContext(ctx, "silt: handler panicked; the message will be retried",
				"queue", delivery.Queue, "offset", delivery.Offset, "panic", cause, "stack", string(debug.Stack()))
		}
	}()
	return handler(ctx, delivery) == nil
}
