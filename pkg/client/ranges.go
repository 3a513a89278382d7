package client

import (
	"iter"
	"slices"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// maxRequestRanges keeps a request that names scattered messages small.
const maxRequestRanges = 4096

// span is a silt.v1.Range as a plain value.
type span struct {
	groupID, leaseID, offset uint64
	queue, count             uint32
}

// spanOf names count messages of a range, from the one at offset.
func spanOf(r *siltv1.Range, offset uint64, count int) span {
	return span{groupID: r.GetGroupId(), leaseID: r.GetLeaseId(), queue: r.GetQueue(), offset: offset, count: uint32(count)}
}

// span names count leased messages of the batch, from the one at index.
func (s *source) span(index, count int) span {
	return spanOf(s.lease.GetRange(), s.offset+uint64(index), count)
}

// ranges names messages, merging those that are added in order.
type ranges []span

func (r *ranges) add(next span) {
	if len(*r) > 0 {
		last := &(*r)[len(*r)-1]
		if last.offset+uint64(last.count) == next.offset && last.leaseID == next.leaseID && last.queue == next.queue && last.groupID == next.groupID {
			last.count += next.count
			return
		}
	}
	*r = append(*r, next)
}

// requests splits the ranges into what one request may carry.
func (r ranges) requests() iter.Seq[ranges] { return slices.Chunk(r, maxRequestRanges) }

// proto makes two allocations, however many ranges there are.
func (r ranges) proto() []*siltv1.Range {
	values, pointers := make([]siltv1.Range, len(r)), make([]*siltv1.Range, len(r))
	for i, s := range r {
		v := &values[i]
		v.GroupId, v.LeaseId, v.Queue, v.Offset, v.Count = s.groupID, s.leaseID, s.queue, s.offset, s.count
		pointers[i] = v
	}
	return pointers
}

// leadingRun counts the deliveries that follow the first one in its batch, with it.
func leadingRun(deliveries []Delivery) int {
	first, count := &deliveries[0], 1
	for count < len(deliveries) && deliveries[count].source == first.source && deliveries[count].index == first.index+uint32(count) {
		count++
	}
	return count
}

func rangesOf(deliveries []Delivery) (ranges, error) {
	var named ranges
	for len(deliveries) > 0 {
		first, count := &deliveries[0], leadingRun(deliveries)
		if first.lease() == nil {
			return nil, refusal.Invalid.Errorf("a delivery has no lease: it did not come from Receive, Subscribe or Consume")
		}
		named.add(first.source.span(int(first.index), count))
		deliveries = deliveries[count:]
	}
	return named, nil
}
