package shard

// rank is an item's place in a pile. The zero value is in none.
type rank struct {
	at int64
	// number counts from 1.
	number int
}

func (r *rank) ranked() *rank { return r }

// pile gives the item of the lowest rank first. It is a binary heap that keeps the ranks
// in place, since container/heap's calls and pointers were a fifth of the cost of an ordered delivery.
type pile[T interface{ ranked() *rank }] []piled[T]

type piled[T any] struct {
	at   int64
	rank *rank
	item T
}

// set adds an item, or moves it.
func (p *pile[T]) set(item T, at int64) {
	r := item.ranked()
	if r.at = at; r.number == 0 {
		*p = append(*p, piled[T]{})
		r.number = len(*p)
	}
	p.settle(r.number-1, piled[T]{at: at, rank: r, item: item})
}

func (p *pile[T]) remove(item T) {
	r := item.ranked()
	if r.number == 0 {
		return
	}
	last := len(*p) - 1
	moved := (*p)[last]
	(*p)[last], *p = piled[T]{}, (*p)[:last]
	if moved.rank != r {
		p.settle(r.number-1, moved)
	}
	r.number = 0
}

// settle puts an entry where it belongs, starting from the free place i.
func (p pile[T]) settle(i int, entry piled[T]) {
	for ; i > 0 && entry.at < p[(i-1)/2].at; i = (i - 1) / 2 {
		p.put(i, p[(i-1)/2])
	}
	for child := 2*i + 1; child < len(p); i, child = child, 2*child+1 {
		if child+1 < len(p) && p[child+1].at < p[child].at {
			child++
		}
		if p[child].at >= entry.at {
			break
		}
		p.put(i, p[child])
	}
	p.put(i, entry)
}

func (p pile[T]) put(i int, entry piled[T]) { p[i], entry.rank.number = entry, i+1 }

// lowest gives the lowest rank, or never.
func (p pile[T]) lowest() int64 {
	if len(p) == 0 {
		return never
	}
	return p[0].at
}

// top gives the item of the lowest rank, in a pile that has some.
func (p pile[T]) top() T { return p[0].item }
