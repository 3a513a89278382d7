// Package bench measures a server through the SDK, on a topic of its own.
package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

const group = "bench"

// Config is a workload. It ends at Duration or at Count, whichever is set and comes first.
type Config struct {
	Size     int
	Duration time.Duration
	Count    int
	// Senders each wait for a reply before their next send. With none, sends are pipelined.
	Senders int
	// Consume receives and acks the messages while they are being sent.
	Consume bool
}

// Result is what a run measured.
type Result struct {
	Messages uint64
	// Elapsed runs from the first send to the last acknowledgement, or the last confirmed ack.
	Elapsed time.Duration
	// Send is from a send to its acknowledgement, and Delivery from a send to its receipt. Nil has no samples.
	Send, Delivery *Latency
}

// Bench is one run of a workload.
type Bench struct {
	config Config
	client *client.Client
	topic  string
	bodies *bodies
	began  time.Time

	sent, consumed  atomic.Uint64
	consumerMoved   chan struct{}
	send, delivered *histogram
}

// New prepares a run.
func New(c *client.Client, config Config) *Bench {
	return &Bench{
		config: config, client: c, topic: "silt-bench-" + strings.ToLower(rand.Text()), bodies: newBodies(config.Size),
		consumerMoved: make(chan struct{}, 1), send: newHistogram(), delivered: newHistogram(),
	}
}

// Sent gives the messages sent so far. It may be called during Run.
func (b *Bench) Sent() uint64 { return b.sent.Load() }

// Run creates a topic, measures, and deletes the topic, even once ctx has ended.
func (b *Bench) Run(ctx context.Context) (Result, error) {
	admin, uncancelled := b.client.Admin(), context.WithoutCancel(ctx)
	if _, err := admin.CreateTopic(uncancelled, &siltv1.CreateTopicRequest{Name: b.topic}); err != nil {
		return Result{}, err
	}
	result, err := b.measure(ctx)
	// A send still in flight would create the topic again. Failures no longer matter.
	_ = b.client.Flush(uncancelled)
	if _, failed := admin.DeleteTopic(uncancelled, &siltv1.DeleteTopicRequest{Name: b.topic}); failed != nil {
		return result, fmt.Errorf("topic %s is left behind: %w", b.topic, failed)
	}
	return result, err
}

func (b *Bench) measure(ctx context.Context) (Result, error) {
	workers, ctx := errgroup.WithContext(ctx)
	receiving, producerDone := context.WithCancel(ctx)
	defer producerDone()
	if b.config.Consume {
		if _, err := b.client.Admin().CreateGroup(ctx, &siltv1.CreateGroupRequest{Topic: b.topic, Name: group}); err != nil {
			return Result{}, err
		}
		subscription, err := b.client.Subscribe(ctx, b.topic, group, client.ReuseBuffers())
		if err != nil {
			return Result{}, err
		}
		workers.Go(func() error { return b.consume(receiving, subscription) })
	}
	workers.Go(func() error {
		if err := b.produce(ctx); err != nil {
			return err
		}
		defer producerDone()
		return b.awaitConsumer(ctx, 0)
	})
	if err := workers.Wait(); err != nil {
		return Result{}, err
	}
	return Result{Messages: b.sent.Load(), Elapsed: time.Since(b.began), Send: b.send.summary(), Delivery: b.delivered.summary()}, nil
}

// consume acks until ctx ends, and returns once the acks are confirmed.
func (b *Bench) consume(ctx context.Context, subscription *client.Subscription) error {
	for {
		deliveries, err := subscription.Next(ctx)
		if err != nil {
			if closeErr := subscription.Close(); ctx.Err() != nil {
				return closeErr
			}
			return err
		}
		for i := range deliveries {
			if age, ok := b.bodies.age(deliveries[i].Body); ok {
				b.delivered.record(age)
			}
		}
		// The topic has one queue, so this counts a redelivered message once.
		b.consumed.Store(max(b.consumed.Load(), deliveries[len(deliveries)-1].Offset+1))
		subscription.Ack(deliveries...)
		select {
		case b.consumerMoved <- struct{}{}:
		default:
		}
	}
}

// awaitConsumer waits until the producer is at most lead messages ahead.
func (b *Bench) awaitConsumer(ctx context.Context, lead uint64) error {
	for b.config.Consume && b.sent.Load() > b.consumed.Load()+lead {
		select {
		case <-b.consumerMoved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return ctx.Err()
}
