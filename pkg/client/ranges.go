package client

import (
	"iter"
	"slices"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// maxRequestRanges keeps a request that names scattered messages small.
const maxRequestRanges = 4096

// ranges names leased messages, merging those that are added in order.
type ranges []*siltv1.Range

// add names count messages of a batch, from the one at index.
func (r *ranges) add(s *source, index, count int) {
	lease, offset := s.lease.GetRange(), s.offset+uint64(index)
	if len(*r) > 0 {
		last := (*r)[len(*r)-1]
		if last.Offset+uint64(last.Count) == offset && last.LeaseId == lease.LeaseId && last.Queue == lease.Queue && last.GroupId == lease.GroupId {
			last.Count += uint32(count)
			return
		}
	}
	*r = append(*r, &siltv1.Range{GroupId: lease.GroupId, LeaseId: lease.LeaseId, Queue: lease.Queue, Offset: offset, Count: uint32(count)})
}

// requests splits the ranges into what one request may carry.
func (r ranges) requests() iter.Seq[ranges] { return slices.Chunk(r, maxRequestRanges) }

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
		named.add(first.source, int(first.index), count)
		deliveries = deliveries[count:]
	}
	return named, nil
}
