package shard

import "github.com/google/btree"

// run is consecutive messages that a group has been given, has not acked, and that are in one state.
type run struct {
	first, end uint64
	attempts   uint32
	// hold is nil for messages that are ready to be delivered again.
	hold *hold
}

func (r run) count() uint64 { return r.end - r.first }

// runs is a set of runs that do not overlap. The zero value is empty, and an empty set takes no memory.
type runs struct {
	tree     *btree.BTreeG[run]
	messages uint64
}

var runNodes = btree.NewFreeListG[run](btree.DefaultFreeListSize)

func (r *runs) len() int {
	if r.tree == nil {
		return 0
	}
	return r.tree.Len()
}

func (r *runs) min() (run, bool) {
	if r.tree == nil {
		return run{}, false
	}
	return r.tree.Min()
}

// add inserts a run, joining it to neighbours in the same state.
func (r *runs) add(added run) {
	if r.tree == nil {
		r.tree = btree.NewWithFreeListG(16, func(a, b run) bool { return a.end < b.end }, runNodes)
	}
	r.messages += added.count()
	for _, other := range r.overlapping(max(added.first, 1)-1, added.end+1) {
		if other.attempts == added.attempts && other.hold == added.hold {
			r.tree.Delete(other)
			added.first, added.end = min(added.first, other.first), max(added.end, other.end)
		}
	}
	r.tree.ReplaceOrInsert(added)
}

// overlapping lists the whole runs that have any message in [first, end).
func (r *runs) overlapping(first, end uint64) (found []run) {
	if r.tree != nil && first < end {
		r.tree.AscendGreaterOrEqual(run{end: first + 1}, func(candidate run) bool {
			if candidate.first < end {
				found = append(found, candidate)
			}
			return candidate.end < end
		})
	}
	return found
}

// cut removes and returns the parts within [first, end) of the runs that match, or of all if match is nil.
func (r *runs) cut(first, end uint64, match func(run) bool) []run {
	found := r.overlapping(first, end)
	parts := found[:0]
	for _, whole := range found {
		if match != nil && !match(whole) {
			continue
		}
		r.tree.Delete(whole)
		part, before, after := whole, whole, whole
		part.first, part.end = max(whole.first, first), min(whole.end, end)
		if before.end = part.first; before.count() > 0 {
			r.tree.ReplaceOrInsert(before)
		}
		if after.first = part.end; after.count() > 0 {
			r.tree.ReplaceOrInsert(after)
		}
		r.messages -= part.count()
		parts = append(parts, part)
	}
	if r.messages == 0 {
		r.tree = nil
	}
	return parts
}
