package shard

import (
	"iter"
	"slices"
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

// stretch is a span with no state.
type stretch = span[struct{}]

// leafSpans is the most that a leaf holds, and so the most that a change moves.
const leafSpans = 64

// spans is a set of spans that do not overlap, in sorted leaves. The zero value is empty, and an empty set takes no memory.
// With a span for nearly every message, a general B-tree took a fifth of the server's time.
type spans[S comparable] struct{ *foliage[S] }

type foliage[S comparable] struct {
	// No leaf is empty.
	leaves [][]span[S]
	size   int
	total  uint64
}

func (r *spans[S]) len() int {
	if r.foliage == nil {
		return 0
	}
	return r.size
}

func (r *spans[S]) messages() uint64 {
	if r.foliage == nil {
		return 0
	}
	return r.total
}

func (r *spans[S]) min() (span[S], bool) { return r.next(0) }

// find gives the place of the first span that has any message at or after an offset.
func (r *spans[S]) find(offset uint64) (leaf, i int, found bool) {
	if r.foliage == nil {
		return 0, 0, false
	}
	for high := len(r.leaves); leaf < high; {
		if middle := (leaf + high) / 2; r.leaves[middle][len(r.leaves[middle])-1].end > offset {
			high = middle
		} else {
			leaf = middle + 1
		}
	}
	if leaf == len(r.leaves) {
		return leaf, 0, false
	}
	list := r.leaves[leaf]
	for high := len(list); i < high; {
		if middle := (i + high) / 2; list[middle].end > offset {
			high = middle
		} else {
			i = middle + 1
		}
	}
	return leaf, i, true
}

// from yields the whole spans that have any message at or after an offset. The set must not change meanwhile.
func (r *spans[S]) from(offset uint64) iter.Seq[span[S]] {
	return func(yield func(span[S]) bool) {
		for leaf, i, found := r.find(offset); found && leaf < len(r.leaves); leaf, i = leaf+1, 0 {
			for _, next := range r.leaves[leaf][i:] {
				if !yield(next) {
					return
				}
			}
		}
	}
}

// next gives the first whole span that has any message at or after an offset.
func (r *spans[S]) next(offset uint64) (span[S], bool) {
	if leaf, i, found := r.find(offset); found {
		return r.leaves[leaf][i], true
	}
	return span[S]{}, false
}

// at gives the whole span that holds an offset.
func (r *spans[S]) at(offset uint64) (span[S], bool) {
	found, ok := r.next(offset)
	return found, ok && found.first <= offset
}

// insert adds a span that is not to be joined to its neighbours.
func (r *spans[S]) insert(added span[S]) {
	leaf, i, found := r.find(added.first)
	if r.foliage == nil {
		r.foliage = &foliage[S]{leaves: [][]span[S]{nil}}
	} else if !found {
		leaf, i = leaf-1, len(r.leaves[leaf-1])
	}
	r.size, r.total = r.size+1, r.total+added.count()
	if full := r.leaves[leaf]; len(full) == leafSpans {
		const half = leafSpans / 2
		r.leaves = slices.Insert(r.leaves, leaf+1, append(make([]span[S], 0, leafSpans), full[half:]...))
		clear(full[half:])
		if r.leaves[leaf] = full[:half]; i > half {
			leaf, i = leaf+1, i-half
		}
	}
	r.leaves[leaf] = slices.Insert(r.leaves[leaf], i, added)
}

func (r *spans[S]) remove(leaf, i int) {
	r.size, r.total = r.size-1, r.total-r.leaves[leaf][i].count()
	list := slices.Delete(r.leaves[leaf], i, i+1)
	switch r.leaves[leaf] = list; {
	case r.size == 0:
		r.foliage = nil
	case len(list) == 0:
		r.leaves = slices.Delete(r.leaves, leaf, leaf+1)
	case leaf > 0 && len(r.leaves[leaf-1])+len(list) <= leafSpans/4:
		r.leaves[leaf-1] = append(r.leaves[leaf-1], list...)
		r.leaves = slices.Delete(r.leaves, leaf, leaf+1)
	}
}

// add inserts a span, joining it to neighbours in the same state.
func (r *spans[S]) add(added span[S]) {
	for _, offset := range [2]uint64{added.end, added.first - 1} {
		leaf, i, found := r.find(offset)
		if !found {
			continue
		}
		if other := r.leaves[leaf][i]; other.first <= offset && other.state == added.state {
			r.remove(leaf, i)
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
	for candidate := range r.from(first) {
		if candidate.first >= end || first >= end {
			break
		}
		dst = append(dst, candidate)
	}
	return dst
}

// cut removes, and appends to dst, the parts within [first, end) of the spans that match, or of all if match is nil.
func (r *spans[S]) cut(dst []span[S], first, end uint64, match func(S) bool) []span[S] {
	for first < end {
		leaf, i, found := r.find(first)
		if !found || r.leaves[leaf][i].first >= end {
			break
		}
		whole := r.leaves[leaf][i]
		part := whole.within(first, end)
		if first = part.end; match != nil && !match(whole.state) {
			continue
		}
		dst = append(dst, part)
		rest, after := whole.within(0, part.first), whole.within(part.end, whole.end)
		if rest.count() == 0 {
			rest, after = after, rest
		}
		if rest.count() == 0 {
			r.remove(leaf, i)
			continue
		}
		r.leaves[leaf][i], r.total = rest, r.total-whole.count()+rest.count()
		if after.count() > 0 {
			r.insert(after)
		}
	}
	return dst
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
