package bench

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/pkg/client"
)

const (
	// A pipelined producer times one message, and looks at the clock and the consumer, once a step.
	stepMessages = 512
	stepBytes    = 128 << 10
	// It keeps within this of a consumer, or delivery latency would only measure the backlog.
	leadMessages = 50_000
	leadBytes    = 64 << 20
)

func (b *Bench) produce(ctx context.Context) error {
	b.began = time.Now()
	count := math.MaxInt
	if b.config.Count > 0 {
		count = b.config.Count
	}
	if b.config.Senders > 0 {
		return b.produceInTurns(ctx, count)
	}
	return b.producePipelined(ctx, count)
}

func (b *Bench) timeIsUp(now time.Time) bool {
	return b.config.Duration > 0 && now.Sub(b.began) >= b.config.Duration
}

// messagesIn gives how many messages make bytes, from 1 to most.
func (b *Bench) messagesIn(bytes, most int) int {
	return min(max(bytes/max(b.config.Size, 1), 1), most)
}

func (b *Bench) producePipelined(ctx context.Context, count int) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	step, lead := b.messagesIn(stepBytes, stepMessages), b.messagesIn(leadBytes, leadMessages)
	var stamped []byte
	for sent := 0; sent < count; {
		now := time.Now()
		if sent > 0 && b.timeIsUp(now) {
			break
		}
		stamped = b.bodies.stamped(stamped, sent, now)
		err := b.client.SendAsync(ctx, b.topic, client.Message{Body: stamped}, func(_ client.Result, err error) {
			if err != nil {
				fail(err)
			}
			b.send.record(time.Since(now))
		})
		end := min(sent+step, count)
		for sent++; sent < end && err == nil; sent++ {
			err = b.client.SendOneWay(ctx, b.topic, client.Message{Body: b.bodies.plain(sent)})
		}
		if err == nil {
			b.sent.Store(uint64(sent))
			err = b.awaitConsumer(ctx, uint64(lead))
		}
		if err != nil {
			fail(err)
			return context.Cause(ctx)
		}
	}
	if err := b.client.Flush(ctx); err != nil {
		fail(err)
	}
	return context.Cause(ctx)
}

func (b *Bench) produceInTurns(ctx context.Context, count int) error {
	senders, ctx := errgroup.WithContext(ctx)
	var started atomic.Int64
	for range b.config.Senders {
		senders.Go(func() error {
			var stamped []byte
			for now := time.Now(); ; {
				number := int(started.Add(1))
				if number > count || number > 1 && b.timeIsUp(now) {
					return nil
				}
				stamped = b.bodies.stamped(stamped, number, now)
				if _, err := b.client.Send(ctx, b.topic, client.Message{Body: stamped}); err != nil {
					return err
				}
				b.sent.Add(1)
				elapsed := time.Since(now)
				b.send.record(elapsed)
				now = now.Add(elapsed)
			}
		})
	}
	return senders.Wait()
}
