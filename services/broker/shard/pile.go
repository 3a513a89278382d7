package shard

import "container/heap"

// rank is an item's place in a pile. The zero value is in none.
type rank struct {
	at int64
	// number counts from 1.
	number int
}

func (r *rank) ranked() *rank { return r }

// pile gives the item of the lowest rank first.
type pile[T interface{ ranked() *rank }] []T

// set adds an item, or moves it.
func (p *pile[T]) set(item T, at int64) {
	r := item.ranked()
	if r.at = at; r.number == 0 {
		heap.Push(p, item)
	} else {
		heap.Fix(p, r.number-1)
	}
}

func (p *pile[T]) remove(item T) {
	if r := item.ranked(); r.number > 0 {
		heap.Remove(p, r.number-1)
	}
}

// lowest gives the lowest rank, or never.
func (p pile[T]) lowest() int64 {
	if len(p) == 0 {
		return never
	}
	return p[0].ranked().at
}

func (p pile[T]) Len() int           { return len(p) }
func (p pile[T]) Less(i, j int) bool { return p[i].ranked().at < p[j].ranked().at }

func (p pile[T]) Swap(i, j int) {
	p[i], p[j] = p[j], p[i]
	p[i].ranked().number, p[j].ranked().number = i+1, j+1
}

func (p *pile[T]) Push(value any) {
	added, _ := value.(T)
	*p = append(*p, added)
	added.ranked().number = len(*p)
}

func (p *pile[T]) Pop() any {
	var none T
	last := len(*p) - 1
	removed := (*p)[last]
	(*p)[last], *p = none, (*p)[:last]
	removed.ranked().number = 0
	return removed
}
