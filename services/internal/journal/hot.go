package journal

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/siltmq/silt/pkg/index"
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
	shelves    *index.Shelves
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

func (h *hotIndex) findRecent(queue, offset uint64) (index.Page, bool) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for segment, spans := range h.recent {
		if _, found := index.Locate(spans[queue], offset); found {
			return index.Page{Container: index.Container{Segment: segment}, Spans: spans[queue]}, true
		}
	}
	return index.Page{}, false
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
		if err := h.shelves.Add(segment, spans.runs()); err != nil {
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
	return h.shelves.Remove(segment)
}

// runsOf gives the batches of a sealed segment.
func (j *Journal) runsOf(segment uint64) ([]index.Run, error) {
	j.hot.mu.RLock()
	spans := j.hot.recent[segment]
	j.hot.mu.RUnlock()
	if spans != nil {
		return spans.runs(), nil
	}
	if runs, found := j.hot.shelves.Runs(segment); found {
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
		// Without the note that makes it a whole segment, so that nobody offloads it as one.
		return nil, errors.Join(err, j.hot.shelves.AddPart(segment, spans.runs()))
	}
	runs := spans.runs()
	return runs, j.hot.shelves.Add(segment, runs)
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
		if !all && j.hot.shelves.Has(segment.Number) {
			continue
		}
		// The bucket stands in for an offloaded segment that is damaged, or was retired meanwhile.
		if _, err := j.rescan(segment.Number); segment.Number > j.archive.Manifest().GetOffloaded() {
			damage = errors.Join(damage, err)
		}
	}
	return damage
}
