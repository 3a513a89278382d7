package journal

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/bufpool"
	"github.com/siltmq/silt/pkg/commitlog"
	"github.com/siltmq/silt/pkg/index"
)

const (
	// Neighbouring records are read at once, if little lies between them.
	maxReadBytes = 1 << 20
	maxReadGap   = 4 << 10
)

// spansByQueue is one segment's batches.
type spansByQueue map[uint64][]index.Span

func (s spansByQueue) add(at Position, record Record, size int) {
	for queue, span := range record.spans(at, size) {
		s[queue] = append(s[queue], span)
	}
}

func (s spansByQueue) runs() []index.Run {
	runs := make([]index.Run, 0, len(s))
	for _, queue := range slices.Sorted(maps.Keys(s)) {
		runs = append(runs, index.Run{Queue: queue, Spans: s[queue]})
	}
	return runs
}

// hotIndex finds batches in local segments: the newest from memory, the others from the index database.
type hotIndex struct {
	table      *index.Table
	rescanning *semaphore.Weighted

	mu     sync.RWMutex
	recent map[uint64]spansByQueue
}

func (h *hotIndex) add(at Position, record Record, size int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	spans := h.recent[at.Segment()]
	if spans == nil {
		spans = spansByQueue{}
		h.recent[at.Segment()] = spans
	}
	spans.add(at, record, size)
}

func (h *hotIndex) find(queue, offset uint64) (index.Page, bool) {
	h.mu.RLock()
	for segment, spans := range h.recent {
		if _, found := index.Locate(spans[queue], offset); found {
			defer h.mu.RUnlock()
			return index.Page{Container: index.Container{Segment: segment}, Spans: spans[queue]}, true
		}
	}
	h.mu.RUnlock()
	return h.table.Find(queue, offset)
}

// flush moves the segments before active, which must be durable, from memory to the database.
func (h *hotIndex) flush(active uint64) error {
	h.mu.RLock()
	recent := maps.Clone(h.recent)
	h.mu.RUnlock()
	for segment, spans := range recent {
		if segment >= active {
			continue
		}
		if err := h.table.Add(index.Container{Segment: segment}, spans.runs()); err != nil {
			return err
		}
		h.forget(segment)
	}
	return nil
}

func (h *hotIndex) forget(segment uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.recent, segment)
}

func (h *hotIndex) remove(segment uint64) error {
	h.forget(segment)
	return h.table.Remove(index.Container{Segment: segment})
}

// runsOf gives the batches of a sealed segment.
func (j *Journal) runsOf(segment uint64) ([]index.Run, error) {
	j.hot.mu.RLock()
	spans := j.hot.recent[segment]
	j.hot.mu.RUnlock()
	if spans != nil {
		return spans.runs(), nil
	}
	if runs, found := j.hot.table.Runs(index.Container{Segment: segment}); found {
		return runs, nil
	}
	return j.rescan(segment)
}

// rescan indexes a sealed segment from its records. Of a damaged one it indexes what comes before the damage.
func (j *Journal) rescan(segment uint64) ([]index.Run, error) {
	reader, err := j.log.OpenSegment(segment)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	spans := spansByQueue{}
	var record Record
	err = reader.Scan(func(at Position, payload []byte) error {
		err := record.decode(payload)
		if err == nil {
			spans.add(at, record, len(payload))
		}
		return err
	})
	if err != nil {
		// Without the note that makes it a whole container, so that nobody offloads it as one.
		return nil, errors.Join(err, j.hot.table.AddPart(index.Container{Segment: segment}, spans.runs()))
	}
	runs := spans.runs()
	return runs, j.hot.table.Add(index.Container{Segment: segment}, runs)
}

// reindexHot rescans the sealed segments that the index lacks or, with all, every one.
func (j *Journal) reindexHot(ctx context.Context, all bool) error {
	if err := j.hot.rescanning.Acquire(ctx, 1); err != nil {
		return err
	}
	defer j.hot.rescanning.Release(1)
	var damage error
	for _, segment := range j.log.Sealed() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !all && j.hot.table.Has(index.Container{Segment: segment.Number}) {
			continue
		}
		// The bucket stands in for an offloaded segment that is damaged, or was retired meanwhile.
		if _, err := j.rescan(segment.Number); segment.Number > j.archive.Manifest().GetOffloaded() {
			damage = errors.Join(damage, err)
		}
	}
	return damage
}

// visitSpans reads the batches that spans name, and gives them to visit until it returns false.
func visitSpans(reader *commitlog.Reader, queue uint64, spans []index.Span, visit func(batch.Batch) bool) error {
	var buffer []byte
	defer func() { bufpool.Put(buffer) }()
	for len(spans) > 0 {
		start, end, count := spans[0].Position, spans[0].Position+spans[0].Length, 1
		for ; count < len(spans) && spans[count].Position-end <= maxReadGap; count++ {
			next := spans[count].Position + spans[count].Length
			if next-start > maxReadBytes {
				break
			}
			end = next
		}
		buffer = bufpool.Grow(buffer[:0], int(end-start))[:end-start]
		if err := reader.ReadAt(buffer, start); err != nil {
			return err
		}
		for _, span := range spans[:count] {
			b, whole := batchIn(buffer[span.Position-start:][:span.Length], queue, span)
			if !whole {
				return reader.DamagedAt(span.Position)
			}
			if !visit(b) {
				return nil
			}
		}
		spans = spans[count:]
	}
	return nil
}
