package shard

import (
	"slices"
	"time"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

const (
	// A producer is forgotten after this much silence, or when there are too many.
	producerLife = 15 * time.Minute
	maxProducers = 100_000
	// rememberedBatches is how far back a repeat is answered with its offset.
	rememberedBatches = 64
)

type producerKey struct {
	queue uint64
	id    batch.ProducerID
}

type producer struct {
	key  producerKey
	next uint64
	time int64
	// From sequences[i] on, messages went to consecutive offsets from offsets[i].
	sequences, offsets []uint64
	// sent has the latest batches that were split, each of which ends such a stretch.
	sent []*clusterv1.Sent

	// With these in place, the usual producer is one object.
	older, newer *producer
	room         [2]uint64
}

// producers makes retries harmless: it knows the next sequence number of each producer on each queue.
type producers struct {
	byKey map[producerKey]*producer
	// ring stands between the most recently used and the least.
	ring *producer
}

func newProducers() producers {
	ring := &producer{}
	ring.older, ring.newer = ring, ring
	return producers{byKey: map[producerKey]*producer{}, ring: ring}
}

func (ps producers) check(queue uint64, b batch.Batch) (Outcome, error) {
	origin := b.Origin()
	if !origin.Sequenced {
		return Outcome{}, nil
	}
	p := ps.byKey[producerKey{queue: queue, id: origin.Producer}]
	if p == nil {
		p = &producer{}
	}
	if origin.Sequence == p.next {
		return Outcome{}, nil
	}
	if origin.Sequence > p.next {
		return Outcome{}, refusal.OutOfSequence.Errorf("the batch has sequence %d, but its producer's next is %d", origin.Sequence, p.next)
	}
	i, exact := slices.BinarySearch(p.sequences, origin.Sequence)
	if !exact {
		i--
	}
	var split *clusterv1.Sent
	for _, sent := range p.sent {
		if sent.GetSequence() <= origin.Sequence && (i < 0 || sent.GetSequence() > p.sequences[i]) {
			split = sent
		}
	}
	switch {
	case split != nil && split.GetSequence() == origin.Sequence && int(split.GetAccepted()) <= b.Count():
		return Outcome{Repeated: true, sent: split}, nil
	case split != nil || i < 0 || origin.Sequence+uint64(b.Count()) > p.next || p.sequences[i] < p.forgotten():
		return Outcome{}, refusal.Invalid.Errorf("sequence %d is already used, but the batch repeats none of its producer's last %d", origin.Sequence, rememberedBatches)
	}
	return Outcome{Repeated: true, offset: p.offsets[i] + origin.Sequence - p.sequences[i]}, nil
}

// forgotten gives the sequence below which a batch that was split may no longer be known to have been.
func (p *producer) forgotten() uint64 {
	if len(p.sent) < rememberedBatches {
		return 0
	}
	return p.sent[0].GetSequence()
}

// note records a batch that was stored as it came.
func (ps producers) note(queue uint64, b batch.Batch) {
	origin, stamp := b.Origin(), b.Stamp()
	if origin.Sequenced {
		p := ps.advance(producerKey{queue: queue, id: origin.Producer}, origin.Sequence+uint64(b.Count()), stamp.Time)
		last := len(p.sequences) - 1
		if last < 0 || stamp.Offset-p.offsets[last] != origin.Sequence-p.sequences[last] || len(p.sent) > 0 && p.sent[len(p.sent)-1].GetSequence() > p.sequences[last] {
			p.sequences, p.offsets = keepLatest(p.sequences, origin.Sequence), keepLatest(p.offsets, stamp.Offset)
		}
	}
	ps.forgetOld(stamp.Time)
}

// noteSent records any other.
func (ps producers) noteSent(sent *clusterv1.Sent, now int64) {
	key := producerKey{queue: sent.GetQueue()}
	copy(key.id[:], sent.GetProducerId())
	p := ps.advance(key, sent.GetSequence()+uint64(sent.GetAccepted()), now)
	p.sent = keepLatest(p.sent, sent)
	ps.forgetOld(now)
}

func keepLatest[T any](list []T, added T) []T {
	return append(slices.Delete(list, 0, max(0, len(list)+1-rememberedBatches)), added)
}

// advance makes a producer the most recently used.
func (ps producers) advance(key producerKey, next uint64, now int64) *producer {
	p := ps.byKey[key]
	if p == nil {
		p = &producer{key: key}
		p.sequences, p.offsets, ps.byKey[key] = p.room[:0:1], p.room[1:1:2], p
	} else {
		p.unlink()
	}
	p.next, p.time, p.older, p.newer = next, now, ps.ring.older, ps.ring
	p.older.newer, p.newer.older = p, p
	return p
}

func (p *producer) unlink() { p.older.newer, p.newer.older = p.newer, p.older }

func (ps producers) forgetOld(now int64) {
	for oldest := ps.ring.newer; oldest != ps.ring; oldest = ps.ring.newer {
		if len(ps.byKey) <= maxProducers && now-oldest.time < int64(producerLife) {
			break
		}
		delete(ps.byKey, oldest.key)
		oldest.unlink()
	}
}

// all yields the least recently used first.
func (ps producers) all(yield func(*producer) bool) {
	for p := ps.ring.newer; p != ps.ring && yield(p); {
		p = p.newer
	}
}
