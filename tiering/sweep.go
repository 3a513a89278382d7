package tiering

import (
	"context"
	"errors"
	"slices"

	"github.com/siltmq/silt/pkg/index"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

// Footers move from the manifest to an index object when there are this many, or this many extents in them.
const (
	mergeFooters = 32
	mergeExtents = 4096
)

// mergeFooters keeps the manifest, and so every checkpoint, small.
func (w *Writer) mergeFooters(ctx context.Context) error {
	manifest := w.draft()
	footers, extents := manifest.GetFooters(), 0
	for _, footer := range footers {
		extents += len(footer.GetExtents())
	}
	if len(footers) < mergeFooters && extents < mergeExtents {
		return nil
	}
	summary, err := w.writeIndexObject(ctx, footers)
	if err != nil {
		return err
	}
	manifest.Indexes, manifest.Footers = append(manifest.Indexes, summary), nil
	return w.commit(manifest, 1)
}

func (w *Writer) writeIndexObject(ctx context.Context, footers []*clusterv1.Footer) (*clusterv1.IndexSummary, error) {
	summary := summarise(w.newName(indexDir, footers[len(footers)-1].GetName().GetSegment()), footers)
	err := w.archive.store.createDocument(ctx, w.retry, objectKey(indexDir, summary.GetName()), &clusterv1.IndexObject{Footers: footers})
	if err != nil {
		return nil, err
	}
	return summary, w.archive.indexObject(summary, footers, false)
}

// Floors maps a queue to the offset below which its messages are discarded.
type Floors map[uint64]uint64

// FloorsOf gathers discards by queue.
func FloorsOf(discards []*clusterv1.Discard) Floors {
	floors := make(Floors, len(discards))
	for _, discard := range discards {
		floors[discard.GetQueue()] = max(floors[discard.GetQueue()], discard.GetBelow())
	}
	return floors
}

// sweep is one pass of discards over the manifest.
type sweep struct {
	floors Floors
	// dead holds the objects, of either kind, that the manifest is to lose.
	dead    []index.Container
	garbage []string
	// emptied tells, for each segment looked at, whether all of its objects are dead.
	emptied map[uint64]bool
	damage  error
}

// Swept is the outcome of a sweep.
type Swept struct {
	// Emptied lists the segments that have no object left.
	Emptied []uint64
	// Damage tells of index objects that were passed over.
	Damage error
}

// Sweep takes discarded extents out of the manifest and its index objects, and lists the objects left with none as garbage.
func (w *Writer) Sweep(ctx context.Context, discards []*clusterv1.Discard) (result Swept, err error) {
	s := sweep{floors: FloorsOf(discards), emptied: map[uint64]bool{}}
	manifest := w.draft()
	var changed bool
	manifest.Footers, changed = s.filter(manifest.GetFooters())
	manifest.Indexes = nil
	rewritten := 0
	for _, summary := range w.archive.Manifest().GetIndexes() {
		swept, err := w.sweepIndexObject(ctx, &s, summary, discards)
		if err != nil {
			return Swept{}, err
		}
		if swept != nil {
			manifest.Indexes = append(manifest.Indexes, swept)
		}
		if changed = changed || swept != summary; swept != nil && swept != summary {
			rewritten++
		}
	}
	result.Damage = s.damage
	if !changed {
		return result, nil
	}
	manifest.Garbage = append(manifest.Garbage, s.garbage...)
	if err := w.commit(manifest, rewritten); err != nil {
		return Swept{}, err
	}
	for _, container := range s.dead {
		err = errors.Join(err, w.archive.table.Remove(container))
	}
	for segment, empty := range s.emptied {
		if empty {
			result.Emptied = append(result.Emptied, segment)
		}
	}
	return result, err
}

// sweepIndexObject returns the summary itself if nothing in it is discarded or it is damaged, and nil if everything is.
func (w *Writer) sweepIndexObject(ctx context.Context, s *sweep, summary *clusterv1.IndexSummary, discards []*clusterv1.Discard) (*clusterv1.IndexSummary, error) {
	if !slices.ContainsFunc(discards, func(discard *clusterv1.Discard) bool {
		return discard.GetFirstTime() <= summary.GetLastTime() && discard.GetLastTime() >= summary.GetFirstTime()
	}) {
		return summary, nil
	}
	footers, err := w.archive.loadIndexObject(ctx, w.retry, summary)
	if IsDamage(err) {
		s.damage = errors.Join(s.damage, err)
		return summary, nil
	} else if err != nil {
		return nil, err
	}
	footers, changed := s.filter(footers)
	if !changed {
		return summary, nil
	}
	s.dead = append(s.dead, container(summary.GetName()))
	s.garbage = append(s.garbage, objectKey(indexDir, summary.GetName()))
	if len(footers) == 0 {
		return nil, nil
	}
	return w.writeIndexObject(ctx, footers)
}

func (s *sweep) filter(footers []*clusterv1.Footer) (live []*clusterv1.Footer, changed bool) {
	for _, footer := range footers {
		extents := slices.DeleteFunc(slices.Clone(footer.GetExtents()), func(extent *clusterv1.Extent) bool {
			return extent.GetEndOffset() <= s.floors[extent.GetQueue()]
		})
		changed = changed || len(extents) < len(footer.GetExtents())
		name := footer.GetName()
		othersDead, seen := s.emptied[name.GetSegment()]
		s.emptied[name.GetSegment()] = len(extents) == 0 && (othersDead || !seen)
		if len(extents) == 0 {
			s.dead = append(s.dead, container(name))
			s.garbage = append(s.garbage, objectKey(segmentDir, name))
			continue
		}
		live = append(live, &clusterv1.Footer{
			Name: name, Bytes: footer.GetBytes(), Extents: extents, FirstTime: footer.GetFirstTime(), LastTime: footer.GetLastTime(),
		})
	}
	return live, changed
}
