package broker

import (
	"context"
	"time"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/broker/shard"
	"github.com/siltmq/silt/services/internal/cluster"
	"github.com/siltmq/silt/services/internal/journal"
)

// Queues implements cluster.Shard.
func (b *Broker) Queues(ctx context.Context, topicID uint64, watch bool) ([]*siltv1.Queue, <-chan struct{}, error) {
	if err := b.catchUp(ctx); err != nil {
		return nil, nil, err
	}
	s := b.enter()
	defer b.leave()
	b.carryOut() // or what this command has just shown would count as a change
	all, err := s.Queues(topicID)
	if err != nil {
		return nil, nil, b.explain(err)
	}
	queues := make([]*siltv1.Queue, len(all))
	for i, bounds := range all {
		queues[i] = &siltv1.Queue{StartOffset: bounds.Start.Offset, EndOffset: bounds.End.Offset, Bytes: bounds.End.Bytes - bounds.Start.Bytes}
	}
	if watch && b.readers[topicID] == nil {
		b.noteWaiter()
		b.readers[topicID] = make(chan struct{})
	}
	return queues, b.readers[topicID], nil
}

func (b *Broker) bounds(queueID uint64) (shard.Bounds, error) {
	s := b.enter()
	defer b.leave()
	bounds, err := s.Queue(queueID)
	return bounds, b.explain(err)
}

// Read implements cluster.Shard.
func (b *Broker) Read(ctx context.Context, request cluster.Read) ([]byte, uint64, error) {
	r := journal.Range{Queue: shard.QueueID(request.TopicID, request.Queue), From: request.From, To: request.To, Horizon: request.Horizon}
	if err := b.checkReadable(r); err != nil {
		return nil, r.From, err
	}
	packed, count, err := b.journal.Read(ctx, []journal.Range{r}, request.MaxBytes)
	if err != nil {
		if removed := b.checkReadable(r); removed != nil {
			err = removed
		}
	}
	return packed, r.From + count, err
}

func (b *Broker) checkReadable(r journal.Range) error {
	bounds, err := b.bounds(r.Queue)
	switch {
	case err != nil:
		return err
	case r.From < bounds.Start.Offset:
		return refusal.OutOfRange.Errorf("offset %d has been removed by retention; the earliest is %d", r.From, bounds.Start.Offset)
	case r.From >= r.To || r.To > bounds.End.Offset:
		return refusal.OutOfRange.Errorf("offsets %d to %d are not all in the queue, which ends at %d", r.From, r.To, bounds.End.Offset)
	}
	return nil
}

// OffsetAt implements cluster.Shard.
func (b *Broker) OffsetAt(ctx context.Context, topicID uint64, queue uint32, at time.Time) (uint64, error) {
	queueID := shard.QueueID(topicID, queue)
	// Sub saturates, where UnixNano is undefined for times that far off.
	nanoseconds := int64(at.Sub(time.Unix(0, 0)))
	for {
		bounds, err := b.bounds(queueID)
		if err != nil || nanoseconds <= bounds.Start.Time {
			return bounds.Start.Offset, err
		}
		if nanoseconds > bounds.End.Time {
			return bounds.End.Offset, nil
		}
		first, found, err := b.journal.Search(ctx, journal.Range{Queue: queueID, From: bounds.Start.Offset, To: bounds.End.Offset},
			func(e journal.Extent) bool { return e.Time >= nanoseconds })
		if wasRemoved(err) {
			continue
		}
		if !found {
			first = bounds.End
		}
		return first.Offset, err
	}
}
