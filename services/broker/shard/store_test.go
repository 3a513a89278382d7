package shard_test

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/services/broker/shard"
)

// store has the batches of each queue that have not been discarded, as the journal does.
type store map[uint64][]batch.Batch

func (s store) add(r record) {
	for _, part := range r.parts {
		s[part.Queue] = append(s[part.Queue], part.Batch)
	}
	for _, discard := range r.discards {
		s[discard.GetQueue()] = s.from(discard.GetQueue(), discard.GetBelow())
	}
}

// from gives the batches from the one that holds an offset.
func (s store) from(queue, offset uint64) []batch.Batch {
	all := s[queue]
	return all[sort.Search(len(all), func(i int) bool { return all[i].End() > offset }):]
}

// scan shows visit whole batches for about maxBytes, but for those that have none of the tags.
func (s store) scan(queue, from, to uint64, tagHashes []uint32, maxBytes int, visit func(batch.Batch) bool) (next uint64, err error) {
	batches := s.from(queue, from)
	if from >= to || len(batches) == 0 || batches[0].Stamp().Offset > from || batches[len(batches)-1].End() < to {
		return from, fmt.Errorf("queue %#x does not have offsets %d to %d", queue, from, to)
	}
	for _, b := range batches {
		more := !hasAnyTag(b, tagHashes) || visit(b)
		if next, maxBytes = min(b.End(), to), maxBytes-len(b); !more || next == to || maxBytes <= 0 {
			break
		}
	}
	return next, nil
}

func hasAnyTag(b batch.Batch, tagHashes []uint32) bool {
	contents := b.Contents()
	for i := 0; tagHashes != nil && i < b.Count(); i++ {
		if slices.Contains(tagHashes, contents.TagHash(i)) {
			return true
		}
	}
	return tagHashes == nil
}

// load packs the first messages of a load, for about maxBytes.
func (s store) load(load *shard.Load, maxBytes int) (packed []byte) {
	for _, r := range load.Runs {
		for from := r[0]; from < r[1] && len(packed) < maxBytes; {
			packed, from = s.from(load.Queue, from)[0].AppendRange(packed, from, r[1], maxBytes-len(packed))
		}
	}
	return packed
}

// stored is a message in a queue.
type stored struct {
	name          string
	queue, offset uint64
	attributes    batch.Encoded
	in            batch.Batch
}

// alone gives a batch of only this message.
func (m stored) alone() batch.Batch {
	packed, _ := m.in.AppendRange(nil, m.offset, m.offset+1, math.MaxInt)
	return packed
}

func (m stored) key() string {
	controls, _ := m.attributes.Controls()
	return string(controls.OrderKey)
}

func (s store) messages(queue, from, to uint64) iter.Seq[stored] {
	return func(yield func(stored) bool) {
		for _, b := range s.from(queue, from) {
			first, contents := b.Stamp().Offset, b.Contents()
			for offset := max(first, from); offset < b.End(); offset++ {
				body, attributes := contents.At(int(offset - first))
				if offset >= to || !yield(stored{name: string(body), queue: queue, offset: offset, attributes: attributes, in: b}) {
					return
				}
			}
		}
	}
}

// firstKept does by a walk what the journal does by a search.
func (s store) firstKept(cut shard.Cut) batch.Stamp {
	for _, b := range s.from(cut.Queue, cut.Start.Offset) {
		if stamp := b.Stamp(); stamp.Offset < cut.End.Offset && cut.Keeps(stamp.Time, b.End(), stamp.Bytes+uint64(len(b))) {
			return stamp
		}
	}
	return cut.End
}
