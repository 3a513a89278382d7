package shard

import (
	"container/list"
	"iter"
)

// roll is a list of members that takes one word while it is empty, as it is in most groups.
type roll struct{ list *list.List }

func (r *roll) len() int {
	if r.list == nil {
		return 0
	}
	return r.list.Len()
}

// first is nil if there is none.
func (r *roll) first() *Member {
	for m := range r.all() {
		return m
	}
	return nil
}

// all lets the member that it has yielded be removed.
func (r *roll) all() iter.Seq[*Member] {
	return func(yield func(*Member) bool) {
		if r.list == nil {
			return
		}
		for element := r.list.Front(); element != nil; {
			m, _ := element.Value.(*Member)
			if element = element.Next(); !yield(m) {
				return
			}
		}
	}
}

func (r *roll) add(m *Member) *list.Element {
	if r.list == nil {
		r.list = list.New()
	}
	return r.list.PushBack(m)
}

func (r *roll) remove(element *list.Element) {
	if r.list.Remove(element); r.list.Len() == 0 {
		r.list = nil
	}
}

func (r *roll) moveToBack(element *list.Element) { r.list.MoveToBack(element) }
