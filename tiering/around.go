package tiering

import (
	"context"
	"slices"

	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

// crowdedSegment is how many queues make a segment crowded.
const crowdedSegment = 2048

// isCrowded reports whether objects are left out of the index until a reader wants
// them. They take an entry for every few messages, and most are never read cold.
func isCrowded(footers []*clusterv1.Footer) bool {
	extents := map[uint64]int{}
	for _, footer := range footers {
		segment := footer.GetName().GetSegment()
		if extents[segment] += len(footer.GetExtents()); extents[segment] >= crowdedSegment {
			return true
		}
	}
	return false
}

// IndexAround adds to the index the object that holds an offset, bisecting the
// index objects that it lacks, so that a reader need not wait for them all.
func (a *Archive) IndexAround(ctx context.Context, queue, offset uint64) error {
	if err := a.indexing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.indexing.Release(1)
	manifest := a.Manifest()
	if err := a.indexFooters(manifest.GetFooters(), false); err != nil {
		return err
	}
	if _, found := a.Find(queue, offset); found {
		return nil
	}
	lacking := slices.DeleteFunc(slices.Clone(manifest.GetIndexes()), func(summary *clusterv1.IndexSummary) bool { return a.table.Has(container(summary.GetName())) })
	for len(lacking) > 0 {
		middle := len(lacking) / 2
		footers, err := a.loadIndexObject(ctx, Brief, lacking[middle])
		if err == nil {
			err = a.indexObject(lacking[middle], footers, false)
		}
		if _, found := a.Find(queue, offset); found || err != nil {
			return err
		}
		switch end := endIn(footers, queue); {
		case end == 0:
			lacking = slices.Delete(lacking, middle, middle+1)
		case end <= offset:
			lacking = lacking[middle+1:]
		default:
			lacking = lacking[:middle]
		}
	}
	return nil
}

// endIn gives the offset after a queue's last message in some objects, or zero if they have none.
func endIn(footers []*clusterv1.Footer, queue uint64) (end uint64) {
	for _, footer := range footers {
		for _, extent := range footer.GetExtents() {
			if extent.GetQueue() == queue {
				end = max(end, extent.GetEndOffset())
			}
		}
	}
	return end
}
