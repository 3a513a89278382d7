// Package shard is the state machine of the queues and groups placed on one shard.
//
// It touches no file, clock or socket, starts no goroutine, and map order never
// shapes its output. Its driver does all of that, and uses it in three ways:
//   - What must not be lost is decided (Place, Ack, Declare, Drop), then logged, then applied, live as in replay.
//   - Leases change at once, and their records come out in Effects. Losing those costs only a redelivery.
//   - Advance says what has become durable. Only that is delivered or read.
package shard

import (
	"slices"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	"github.com/siltmq/silt/services/internal/cluster"
)

// queueBits is the part of a queue id that numbers a topic's queues. Numbers past catalog.MaxQueues are for hidden queues.
const queueBits = 20

// QueueID names a queue in the journal.
func QueueID(topicID uint64, queue uint32) uint64 { return topicID<<queueBits | uint64(queue) }

func queueNumber(queueID uint64) uint32 { return uint32(queueID & (1<<queueBits - 1)) }

// Clock is the time of a command, in nanoseconds.
type Clock struct {
	// Wall stamps messages, and carries leases over a restart. It may step.
	Wall int64
	// Steady times leases. It never goes back, and means nothing after a restart.
	Steady int64
}

// Effects is what the driver must do after a command.
type Effects struct {
	// Holds are to be logged.
	Holds []*clusterv1.Hold
	// Woken members have grants, or have lost their group.
	Woken []*Member
	// Changed topics have more to read, or are gone.
	Changed []uint64
}

type topic struct {
	id     uint64
	queues []queue
	groups []*group
	// hadGroup lets retention start: until then, nobody has had the chance to consume.
	hadGroup bool
}

type queue struct {
	// start is the stamp of the oldest batch; end has the next offset and bytes, and the last batch's time.
	start, end batch.Stamp
	// durable is the end of what may be seen.
	durable batch.Stamp
}

type unconfirmed struct {
	position uint64
	topic    *topic
	queue    uint32
	end      batch.Stamp
}

// Shard is the state. It is not safe for concurrent use.
type Shard struct {
	topics    map[uint64]*topic
	groups    map[uint64]*group
	producers producers
	holds     holdHeap
	// time is the latest stamp, which never goes back.
	time        int64
	now         Clock
	lastLeaseID uint64
	unconfirmed []unconfirmed
	// stirred groups may have both messages and members that want them.
	stirred []*group
	effects Effects
}

// New makes an empty shard.
func New() *Shard {
	return &Shard{topics: map[uint64]*topic{}, groups: map[uint64]*group{}, producers: newProducers()}
}

func (s *Shard) queue(id uint64) (*topic, *queue) {
	number := queueNumber(id)
	if t := s.topics[id>>queueBits]; t != nil && int(number) < len(t.queues) {
		return t, &t.queues[number]
	}
	return nil, nil
}

// Has reports whether a message exists and has not been removed.
func (s *Shard) Has(queueID, offset uint64) bool {
	_, q := s.queue(queueID)
	return q != nil && q.start.Offset <= offset && offset < q.end.Offset
}

// Place decides where a batch goes and stamps it. For a batch that is already stored, it gives the offset that it got then.
func (s *Shard) Place(queueID uint64, b batch.Batch) (offset uint64, repeated bool, err error) {
	_, q := s.queue(queueID)
	if q == nil {
		return 0, false, cluster.ErrNoTopic
	}
	if offset, repeated, err = s.producers.check(queueID, b); repeated || err != nil {
		return offset, repeated, err
	}
	b.SetStamp(batch.Stamp{Offset: q.end.Offset, Time: max(s.time, s.now.Wall), Bytes: q.end.Bytes})
	return q.end.Offset, false, nil
}

// ApplyBatch adds a stamped batch to its queue. It can be seen once the durable position reaches position.
func (s *Shard) ApplyBatch(queueID uint64, b batch.Batch, position uint64) error {
	t, q := s.queue(queueID)
	stamp := b.Stamp()
	if q == nil || stamp.Offset != q.end.Offset {
		return refusal.Damaged.Errorf("a batch at offset %d does not follow the end of queue %#x", stamp.Offset, queueID)
	}
	if q.start.Offset == q.end.Offset {
		q.start = stamp
	}
	q.end = batch.Stamp{Offset: b.End(), Time: stamp.Time, Bytes: stamp.Bytes + uint64(len(b))}
	s.time = max(s.time, stamp.Time)
	s.producers.note(queueID, b)
	if position == 0 {
		q.durable = q.end
	} else {
		s.unconfirmed = append(s.unconfirmed, unconfirmed{position: position, topic: t, queue: queueNumber(queueID), end: q.end})
	}
	return nil
}

// Advance starts a command: it sets the time, ends the holds that have run out,
// and shows the batches that are logged below the durable position.
func (s *Shard) Advance(now Clock, durable uint64) {
	s.now = now
	count := 0
	for ; count < len(s.unconfirmed) && s.unconfirmed[count].position <= durable; count++ {
		entry := s.unconfirmed[count]
		entry.topic.queues[entry.queue].durable = entry.end
		if count > 0 && s.unconfirmed[count-1].topic == entry.topic {
			continue
		}
		s.effects.Changed = append(s.effects.Changed, entry.topic.id)
		for _, g := range entry.topic.groups {
			s.stir(g)
		}
	}
	s.unconfirmed = slices.Delete(s.unconfirmed, 0, count)
	s.expireHolds()
}

// Finish ends a command: it shares out what can be delivered, and hands over the effects.
// They are valid until the next command.
func (s *Shard) Finish() Effects {
	s.dispatch()
	effects := s.effects
	s.effects = Effects{Holds: effects.Holds[:0], Woken: effects.Woken[:0], Changed: effects.Changed[:0]}
	return effects
}

// Bounds is the part of a queue that may be seen.
type Bounds struct {
	// Start is the stamp of the first batch. End has the offset and bytes after the last.
	Start, End batch.Stamp
}

// Queues gives the bounds of a topic's queues.
func (s *Shard) Queues(topicID uint64) (all []Bounds, err error) {
	t := s.topics[topicID]
	if t == nil {
		return nil, cluster.ErrNoTopic
	}
	for i := range t.queues {
		all = append(all, t.queues[i].bounds())
	}
	return all, nil
}

// Queue gives the bounds of one queue.
func (s *Shard) Queue(queueID uint64) (Bounds, error) {
	if _, q := s.queue(queueID); q != nil {
		return q.bounds(), nil
	}
	return Bounds{}, cluster.ErrNoTopic
}

func (q *queue) bounds() Bounds { return Bounds{Start: q.start, End: q.durable} }
