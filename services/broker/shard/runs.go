package shard

import (
	"iter"
	"math"

	"github.com/google/btree"
)

// span is consecutive messages that are in one state.
type span[S comparable] struct {
	first, end uint64
	state      S
}

func (r span[S]) count() uint64 { return r.end - r.first }

func (r span[S]) within(first, end uint64) span[S] {
	r.first, r.end = max(r.first, first), min(r.end, end)
	return r
}

// spans is a set of spans that do not overlap. The zero value is empty, and an empty set takes no memory.
type spans[S comparable] struct {
	tree     *btree.BTreeG[span[S]]
	messages uint64
}

// stretch is a span with no state.
type stretch = span[struct{}]

func (r *spans[S]) len() int {
	if r.tree == nil {
		return 0
	}
	return r.tree.Len()
}

func (r *spans[S]) min() (span[S], bool) {
	if r.tree == nil {
		return span[S]{}, false
	}
	return r.tree.Min()
}

// from yields the whole spans that have any message at or after an offset. The set must not change meanwhile.
func (r *spans[S]) from(offset uint64) iter.Seq[span[S]] {
	return func(yield func(span[S]) bool) {
		if r.tree != nil && offset < math.MaxUint64 {
			r.tree.AscendGreaterOrEqual(span[S]{end: offset + 1}, yield)
		}
	}
}

// next gives the first whole span that has any message at or after an offset.
func (r *spans[S]) next(offset uint64) (found span[S], ok bool) {
	for found = range r.from(offset) {
		return found, true
	}
	return found, false
}

// at gives the whole span that holds an offset.
func (r *spans[S]) at(offset uint64) (span[S], bool) {
	found, ok := r.next(offset)
	return found, ok && found.first <= offset
}

// insert adds a span that is not to be joined to its neighbours.
func (r *spans[S]) insert(added span[S]) {
	if r.tree == nil {
		r.tree = btree.NewWithFreeListG(8, func(a, b span[S]) bool { return a.end < b.end }, btree.NewFreeListG[span[S]](2))
	}
	r.messages += added.count()
	r.tree.ReplaceOrInsert(added)
}

// add inserts a span, joining it to neighbours in the same state.
func (r *spans[S]) add(added span[S]) {
	var room [2]span[S]
	for _, other := range r.overlapping(room[:0], max(added.first, 1)-1, added.end+1) {
		if other.state == added.state {
			r.tree.Delete(other)
			r.messages -= other.count()
			added.first, added.end = min(added.first, other.first), max(added.end, other.end)
		}
	}
	r.insert(added)
}

// set is add for a span that may overlap others, whose state it replaces.
func (r *spans[S]) set(added span[S]) {
	r.cut(nil, added.first, added.end, nil)
	r.add(added)
}

// overlapping appends the whole spans that have any message in [first, end).
func (r *spans[S]) overlapping(dst []span[S], first, end uint64) []span[S] {
	if first >= end {
		return dst
	}
	for candidate := range r.from(first) {
		if candidate.first < end {
			dst = append(dst, candidate)
		}
		if candidate.end >= end {
			break
		}
	}
	return dst
}

// cut removes, and appends to dst, the parts within [first, end) of the spans that match, or of all if match is nil.
func (r *spans[S]) cut(dst []span[S], first, end uint64, match func(S) bool) []span[S] {
	found := r.overlapping(dst, first, end)
	parts := found[:len(dst)]
	for _, whole := range found[len(dst):] {
		if match != nil && !match(whole.state) {
			continue
		}
		part, before, after := whole.within(first, end), whole, whole
		// Spans are keyed by their ends, so what comes after the part takes the place of the whole.
		if after.first = part.end; after.count() > 0 {
			r.tree.ReplaceOrInsert(after)
		} else {
			r.tree.Delete(whole)
		}
		if before.end = part.first; before.count() > 0 {
			r.tree.ReplaceOrInsert(before)
		}
		r.messages -= part.count()
		parts = append(parts, part)
	}
	if r.messages == 0 {
		r.tree = nil
	}
	return parts
}

// extend appends a span to an ascending list, joining it to the last if it can.
func extend[S comparable](list []span[S], added span[S]) []span[S] {
	if added.count() == 0 {
		return list
	}
	if last := len(list) - 1; last >= 0 && list[last].end == added.first && list[last].state == added.state {
		list[last].end = added.end
		return list
	}
	return append(list, added)
}

// packStretches lists ascending stretches as silt.cluster.v1.Sift does.
func packStretches(list []stretch) (packed []uint64) {
	var end uint64
	for _, r := range list {
		packed, end = append(packed, r.first-end, r.count()), r.end
	}
	return packed
}

func unpackStretches(packed []uint64) iter.Seq[stretch] {
	return func(yield func(stretch) bool) {
		for r := (stretch{}); len(packed) >= 2; packed = packed[2:] {
			if r = (stretch{first: r.end + packed[0], end: r.end + packed[0] + packed[1]}); !yield(r) {
				return
			}
		}
	}
}
