//go:build linux

package test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/siltmq/silt/pkg/client"
)

const (
	loadTopic = "load"
	loadGroup = "workers"
	// Consumers never ack the offsets that are multiples of holeEvery.
	holeEvery = 101
	// roundPause keeps the load small enough to check in memory.
	roundPause = 2 * time.Millisecond
	pollWait   = 100 * time.Millisecond
)

// load is producers and consumers of every style, and a record of what the server has told them.
type load struct {
	finishing atomic.Bool
	// clock orders the confirmations of acks and the requests for messages.
	clock atomic.Int64

	mu sync.Mutex
	// offsetsOf has each producer's acknowledged offsets, in the order sent.
	offsetsOf   map[string][]uint64
	delivered   map[uint64]string
	confirmedAt map[uint64]int64
}

type round func(context.Context, *client.Client) error

func newLoad() *load {
	return &load{offsetsOf: map[string][]uint64{}, delivered: map[uint64]string{}, confirmedAt: map[uint64]int64{}}
}

func loadMessage(producer string, sequence int) client.Message {
	return client.Message{Body: fmt.Appendf(nil, "%s %0*d", producer, sequence%200, sequence)}
}

func (l *load) rounds() []round {
	return []round{l.sendOne, l.sendBatch, l.sendAsync, l.receive, l.receive, l.subscribe}
}

func (l *load) repeat(ctx context.Context, sdk *client.Client, work round) error {
	for ; !l.finishing.Load(); time.Sleep(roundPause) {
		if err := work(ctx, sdk); err != nil {
			return err
		}
	}
	return nil
}

func (l *load) progress() (sent, acked int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, acknowledged := range l.offsetsOf {
		sent += len(acknowledged)
	}
	return sent, len(l.confirmedAt)
}

func (l *load) nextMessages(producer string, count int) []client.Message {
	l.mu.Lock()
	defer l.mu.Unlock()
	messages := make([]client.Message, count)
	for i := range messages {
		messages[i] = loadMessage(producer, len(l.offsetsOf[producer])+i)
	}
	return messages
}

func (l *load) noteSent(producer string, results ...client.Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, result := range results {
		l.offsetsOf[producer] = append(l.offsetsOf[producer], result.Offset)
	}
}

func (l *load) sendOne(ctx context.Context, sdk *client.Client) error {
	result, err := sdk.Send(ctx, loadTopic, l.nextMessages("one", 1)[0])
	l.noteSent("one", result)
	return err
}

func (l *load) sendBatch(ctx context.Context, sdk *client.Client) error {
	results, err := sdk.SendBatch(ctx, loadTopic, l.nextMessages("batch", 20))
	l.noteSent("batch", results...)
	return err
}

// sendAsync pauses now and then, so that several batches are in flight.
func (l *load) sendAsync(ctx context.Context, sdk *client.Client) error {
	for i, message := range l.nextMessages("async", 100) {
		if err := sdk.SendAsync(ctx, loadTopic, message, func(result client.Result, _ error) { l.noteSent("async", result) }); err != nil {
			return err
		}
		if i%20 == 0 {
			time.Sleep(roundPause / 4)
		}
	}
	return sdk.Flush(ctx)
}

// noteDelivered checks deliveries that were asked for at a time, and gives those to ack.
func (l *load) noteDelivered(askedAt int64, deliveries []client.Delivery) (toAck []client.Delivery, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, delivery := range deliveries {
		if at, confirmed := l.confirmedAt[delivery.Offset]; confirmed && at < askedAt {
			return nil, fmt.Errorf("offset %d came back after its ack was confirmed", delivery.Offset)
		}
		if before, seen := l.delivered[delivery.Offset]; seen && before != string(delivery.Body) {
			return nil, fmt.Errorf("offset %d was %q and is now %q", delivery.Offset, before, delivery.Body)
		}
		l.delivered[delivery.Offset] = string(delivery.Body)
		if delivery.Offset%holeEvery != 0 {
			toAck = append(toAck, delivery)
		}
	}
	return toAck, nil
}

func (l *load) noteConfirmed(deliveries []client.Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.clock.Add(1)
	for _, delivery := range deliveries {
		l.confirmedAt[delivery.Offset] = now
	}
}

func (l *load) receive(ctx context.Context, sdk *client.Client) error {
	askedAt := l.clock.Add(1)
	deliveries, err := sdk.Receive(ctx, loadTopic, loadGroup, client.WithMaxMessages(200), client.WithWait(pollWait), client.WithLease(shortLease))
	if err != nil {
		return fmt.Errorf("receive: %w", err)
	}
	toAck, err := l.noteDelivered(askedAt, deliveries)
	if err != nil {
		return err
	}
	if err := sdk.Ack(ctx, toAck...); err != nil {
		return fmt.Errorf("ack: %w", err)
	}
	l.noteConfirmed(toAck)
	return nil
}

// subscribe holds a subscription for a short while, since it is Close that confirms its acks.
func (l *load) subscribe(ctx context.Context, sdk *client.Client) error {
	askedAt := l.clock.Add(1)
	subscription, err := sdk.Subscribe(ctx, loadTopic, loadGroup, client.WithLease(shortLease))
	if err != nil {
		return fmt.Errorf("subscribe: %w", err)
	}
	defer subscription.Close()
	while, cancel := context.WithTimeout(ctx, pollWait)
	defer cancel()
	var acked []client.Delivery
	for while.Err() == nil {
		deliveries, err := subscription.Next(while)
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("next: %w", err)
		}
		toAck, err := l.noteDelivered(askedAt, deliveries)
		if err != nil {
			return err
		}
		subscription.Ack(toAck...)
		acked = append(acked, toAck...)
	}
	if err := subscription.Close(); err != nil {
		return fmt.Errorf("close a subscription: %w", err)
	}
	l.noteConfirmed(acked)
	return nil
}
