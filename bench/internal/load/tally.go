package load

import (
	"context"
	"math"
	"sync/atomic"
)

// Tally is where a client reports what happens in the background.
type Tally struct {
	Acked, Consumed *Counter
	// Fail ends the measurement with an error.
	Fail context.CancelCauseFunc
}

// Settle reports the outcome of sending n messages.
func (t *Tally) Settle(n int, err error) {
	if err != nil {
		t.Fail(err)
		return
	}
	t.Acked.Add(n)
}

// Counter is a count that one goroutine can wait on. Adding to it costs one atomic operation.
type Counter struct {
	count   atomic.Int64
	awaited atomic.Int64
	reached chan struct{}
	_       [104]byte // keeps counters that different cores write on different cache lines
}

func newCounter() *Counter {
	c := &Counter{reached: make(chan struct{}, 1)}
	c.awaited.Store(math.MaxInt64)
	return c
}

// Add counts n more.
func (c *Counter) Add(n int) {
	if c.count.Add(int64(n)) >= c.awaited.Load() {
		c.awaited.Store(math.MaxInt64)
		select {
		case c.reached <- struct{}{}:
		default:
		}
	}
}

// Load gives the count so far.
func (c *Counter) Load() int64 { return c.count.Load() }

func (c *Counter) await(ctx context.Context, count int64) error {
	for c.awaited.Store(count); c.Load() < count; c.awaited.Store(count) {
		select {
		case <-c.reached:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
