package shard

import (
	"container/list"
	"slices"
	"time"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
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
}

// producers makes retries harmless: it knows the next sequence number of each producer on each queue.
type producers struct {
	byKey map[producerKey]*list.Element
	// byAge has the least recently used first.
	byAge *list.List
}

func newProducers() producers {
	return producers{byKey: map[producerKey]*list.Element{}, byAge: list.New()}
}

func asProducer(element *list.Element) *producer {
	if element == nil {
		return &producer{}
	}
	p, _ := element.Value.(*producer)
	return p
}

func (ps producers) check(queue uint64, b batch.Batch) (offset uint64, repeated bool, err error) {
	origin := b.Origin()
	if !origin.Sequenced {
		return 0, false, nil
	}
	p := asProducer(ps.byKey[producerKey{queue: queue, id: origin.Producer}])
	if origin.Sequence == p.next {
		return 0, false, nil
	}
	if origin.Sequence > p.next {
		return 0, false, refusal.OutOfSequence.Errorf("the batch has sequence %d, but its producer's next is %d", origin.Sequence, p.next)
	}
	i, exact := slices.BinarySearch(p.sequences, origin.Sequence)
	if !exact {
		i--
	}
	if i < 0 || origin.Sequence+uint64(b.Count()) > p.next {
		return 0, false, refusal.Invalid.Errorf("sequence %d is already used, but the batch repeats none of its producer's last %d", origin.Sequence, rememberedBatches)
	}
	return p.offsets[i] + origin.Sequence - p.sequences[i], true, nil
}

// note records a stamped batch.
func (ps producers) note(queue uint64, b batch.Batch) {
	origin, stamp := b.Origin(), b.Stamp()
	if origin.Sequenced {
		key := producerKey{queue: queue, id: origin.Producer}
		if ps.byKey[key] == nil {
			ps.add(&producer{key: key})
		}
		ps.byAge.MoveToBack(ps.byKey[key])
		p := asProducer(ps.byKey[key])
		p.next, p.time = origin.Sequence+uint64(b.Count()), stamp.Time
		if last := len(p.sequences) - 1; last < 0 || stamp.Offset-p.offsets[last] != origin.Sequence-p.sequences[last] {
			forgotten := max(0, len(p.sequences)+1-rememberedBatches)
			p.sequences = append(slices.Delete(p.sequences, 0, forgotten), origin.Sequence)
			p.offsets = append(slices.Delete(p.offsets, 0, forgotten), stamp.Offset)
		}
	}
	for oldest := ps.byAge.Front(); oldest != nil; oldest = ps.byAge.Front() {
		if len(ps.byKey) <= maxProducers && stamp.Time-asProducer(oldest).time < int64(producerLife) {
			break
		}
		delete(ps.byKey, asProducer(oldest).key)
		ps.byAge.Remove(oldest)
	}
}

func (ps producers) add(p *producer) { ps.byKey[p.key] = ps.byAge.PushBack(p) }

func (ps producers) all(yield func(*producer) bool) {
	for element := ps.byAge.Front(); element != nil && yield(asProducer(element)); {
		element = element.Next()
	}
}
