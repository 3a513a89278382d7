package load

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"
)

// Session is a client on a topic of its own, with a count of what it has been asked to send.
type Session struct {
	Topic string

	client   Client
	tally    *Tally
	bodies   *Bodies
	shares   []*Bodies // of bodies, one for each waiting sender
	sent     int64
	undue    undue
	failed   context.Context // ends, with the cause, when the client reports a failure
	consumer *consumer
}

type consumer struct {
	stop context.CancelFunc
	done sync.WaitGroup
}

// Open creates a new topic on the system, for bodies of the given size.
func Open(ctx context.Context, system System, size int) (*Session, error) {
	failed, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	s := &Session{
		Topic:  "bench-" + strconv.FormatInt(time.Now().UnixMicro(), 36),
		tally:  &Tally{Acked: newCounter(), Consumed: newCounter(), Fail: fail},
		bodies: NewBodies(size),
		failed: failed,
	}
	var err error
	if s.client, err = system.Open(ctx, s.Topic, s.tally); err != nil {
		return nil, fmt.Errorf("open a topic: %w", err)
	}
	return s, nil
}

// Acked counts the messages that the server has acknowledged.
func (s *Session) Acked() int64 { return s.tally.Acked.Load() }

// guard gives a context that also ends when the client reports a failure.
func (s *Session) guard(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.failed, func() { cancel(context.Cause(s.failed)) })
	return ctx, func() { stop(); cancel(nil) }
}

// StartConsumer consumes in the background until Close.
func (s *Session) StartConsumer(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	s.consumer = &consumer{stop: stop}
	s.consumer.done.Go(func() {
		if err := s.client.Consume(ctx); err != nil {
			s.tally.Fail(fmt.Errorf("consume: %w", err))
		}
	})
}

// Close reports any failure in the background or any count that does not match, and closes the client.
func (s *Session) Close(ctx context.Context) error {
	if s.consumer != nil {
		s.consumer.stop()
		s.consumer.done.Wait()
	}
	err := errors.Join(context.Cause(s.failed), s.checkCounts())
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	return errors.Join(err, s.client.Close(ctx))
}

func (s *Session) checkCounts() error {
	if acked := s.Acked(); acked != s.sent {
		return fmt.Errorf("%d messages were sent and %d acknowledged", s.sent, acked)
	}
	if consumed := s.tally.Consumed.Load(); s.consumer != nil && consumed != s.sent {
		return fmt.Errorf("%d messages were sent and %d consumed", s.sent, consumed)
	}
	return nil
}
