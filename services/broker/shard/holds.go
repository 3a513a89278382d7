package shard

import (
	"container/heap"
	"container/list"
	"time"

	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/cluster"
)

const (
	firstBackoff = time.Second
	lastBackoff  = 10 * time.Minute
)

// terms say how messages are held: leased if there is a lease id, else waiting if there is a length, else not at all.
type terms struct {
	leaseID uint64
	length  int64
	// until is on the wall clock, for a restart.
	until int64
	// session leases end with their member, which is nil after a restart.
	session bool
	member  *Member
}

// hold keeps some runs of one cursor, all within [first, end), from being delivered until its deadline.
type hold struct {
	terms
	cursor     *cursor
	first, end uint64
	remaining  uint64
	deadline   int64

	heapIndex int
	element   *list.Element
}

type holdHeap []*hold

func (h holdHeap) Len() int           { return len(h) }
func (h holdHeap) Less(i, j int) bool { return h[i].deadline < h[j].deadline }

func (h holdHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *holdHeap) Push(value any) {
	added, _ := value.(*hold)
	added.heapIndex, *h = len(*h), append(*h, added)
}

func (h *holdHeap) Pop() any {
	last := len(*h) - 1
	removed := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return removed
}

// NextDeadline gives the steady time at which Advance next has something to do.
func (s *Shard) NextDeadline() (int64, bool) {
	if len(s.holds) == 0 {
		return 0, false
	}
	return s.holds[0].deadline, true
}

func (s *Shard) cutHeld(c *cursor, first, end uint64, match func(run) bool) []run {
	parts := c.held.cut(first, end, match)
	for _, part := range parts {
		h := part.hold
		if h.remaining -= part.count(); h.remaining == 0 {
			heap.Remove(&s.holds, h.heapIndex)
			if h.member != nil {
				h.member.holds.Remove(h.element)
			}
		}
	}
	return parts
}

// put gives a state to messages that have none.
func (s *Shard) put(c *cursor, r run, t terms) {
	if r.hold = nil; t.length == 0 {
		c.ready.add(r)
		s.stir(c.group)
		return
	}
	r.hold = &hold{terms: t, cursor: c, first: r.first, end: r.end, remaining: r.count(), deadline: s.now.Steady + t.length}
	heap.Push(&s.holds, r.hold)
	if t.member != nil {
		r.hold.element = t.member.holds.PushBack(r.hold)
	}
	c.held.add(r)
}

// putAndLog is put for a live command.
func (s *Shard) putAndLog(c *cursor, r run, t terms) {
	if t.length > 0 {
		t.until = s.now.Wall + t.length
	}
	s.put(c, r, t)
	s.effects.Holds = append(s.effects.Holds, c.record(r, t))
}

func (c *cursor) record(r run, t terms) *clusterv1.Hold {
	return &clusterv1.Hold{
		Run:      &clusterv1.Run{GroupId: c.group.id, Queue: c.number, Offset: r.first, Count: r.count()},
		Attempts: r.attempts, LeaseId: t.leaseID, Length: t.length, Until: t.until, Session: t.session,
	}
}

// applyHold replays a hold. Messages acked since stay acked.
func (s *Shard) applyHold(record *clusterv1.Hold) {
	named := record.GetRun()
	if c := s.cursor(named.GetGroupId(), named.GetQueue()); c != nil {
		for _, part := range s.take(c, named.GetOffset(), named.GetOffset()+named.GetCount()) {
			s.putRecorded(c, part, record)
		}
	}
}

func (s *Shard) putRecorded(c *cursor, r run, record *clusterv1.Hold) {
	r.attempts, s.lastLeaseID = record.GetAttempts(), max(s.lastLeaseID, record.GetLeaseId())
	s.put(c, r, terms{leaseID: record.GetLeaseId(), length: record.GetLength(), until: record.GetUntil(), session: record.GetSession()})
}

// endHold makes a hold's messages ready. It needs no record: a restart comes to the same result.
func (s *Shard) endHold(h *hold) {
	for _, part := range s.cutHeld(h.cursor, h.first, h.end, func(r run) bool { return r.hold == h }) {
		s.put(h.cursor, part, terms{})
	}
}

func (s *Shard) expireHolds() {
	for len(s.holds) > 0 && s.holds[0].deadline <= s.now.Steady {
		s.endHold(s.holds[0])
	}
}

// Release gives leased messages back. It returns how many were no longer under the lease named.
func (s *Shard) Release(ranges []*siltv1.Range, retry cluster.Retry) (lost uint64, err error) {
	return s.changeLeased(ranges, func(c *cursor, part run) {
		delay := retry.Delay
		if retry.Backoff {
			delay = min(firstBackoff<<min(part.attempts-1, 16), lastBackoff)
		}
		if retry.Unseen {
			part.attempts--
		}
		s.putAndLog(c, part, terms{length: int64(delay)})
	})
}

// Extend restarts leases, with a new length unless that is zero. It returns how many messages were no longer under them.
func (s *Shard) Extend(ranges []*siltv1.Range, length time.Duration) (lost uint64, err error) {
	return s.changeLeased(ranges, func(c *cursor, part run) {
		extended := part.hold.terms
		if length > 0 {
			extended.length = int64(length)
		}
		s.putAndLog(c, part, extended)
	})
}

func (s *Shard) changeLeased(ranges []*siltv1.Range, change func(*cursor, run)) (lost uint64, err error) {
	for _, r := range ranges {
		if _, err := s.cursorOf(r); err != nil {
			return 0, err
		}
	}
	for _, r := range ranges {
		c := s.cursor(r.GetGroupId(), r.GetQueue())
		lost += uint64(r.GetCount())
		for _, part := range s.cutHeld(c, r.GetOffset(), r.GetOffset()+uint64(r.GetCount()), leasedAs(r)) {
			lost -= part.count()
			change(c, part)
		}
	}
	return lost, nil
}

func leasedAs(r *siltv1.Range) func(run) bool {
	return func(held run) bool { return held.hold.leaseID == r.GetLeaseId() && r.GetLeaseId() != 0 }
}
