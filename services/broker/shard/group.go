package shard

import (
	"container/list"

	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/cluster"
)

type group struct {
	id      uint64
	topic   *topic
	cursors []cursor
	// hungry holds the members that want messages, in the order of their turns.
	members, hungry list.List
	// turn is the queue to take from next.
	turn    int
	stirred bool
}

// cursor is a group's progress in one queue. Below next, whatever is in neither held nor ready is acked.
type cursor struct {
	group  *group
	number uint32
	next   uint64
	// held messages are leased, or wait for a retry.
	held, ready runs
	// suspectBelow is the queue's end at the last crash, before which a lease may have gone unrecorded.
	suspectBelow uint64
}

func (c *cursor) queue() *queue { return &c.group.topic.queues[c.number] }

// ackedBelow gives the oldest message that the group still needs.
func (c *cursor) ackedBelow() uint64 {
	floor := c.next
	for _, set := range []*runs{&c.held, &c.ready} {
		if oldest, ok := set.min(); ok {
			floor = min(floor, oldest.first)
		}
	}
	return floor
}

func (s *Shard) cursor(groupID uint64, queue uint32) *cursor {
	if g := s.groups[groupID]; g != nil && int(queue) < len(g.cursors) {
		return &g.cursors[queue]
	}
	return nil
}

// take removes the unacked messages of [first, end) from whatever state they are in, and returns them.
func (s *Shard) take(c *cursor, first, end uint64) []run {
	taken := append(s.cutHeld(c, first, end, nil), c.ready.cut(first, end, nil)...)
	if end > c.next {
		if first > c.next {
			// Only a lost lease record leaves such a gap.
			c.ready.add(run{first: c.next, end: first})
		}
		taken, c.next = append(taken, run{first: max(first, c.next), end: end}), end
	}
	return taken
}

// settle acks messages. That may bring the group back under its limits, so it is stirred.
func (s *Shard) settle(c *cursor, first, end uint64) {
	s.take(c, first, end)
	s.stir(c.group)
}

// cursorOf checks a range that came from a client.
func (s *Shard) cursorOf(r *siltv1.Range) (*cursor, error) {
	if s.groups[r.GetGroupId()] == nil {
		return nil, cluster.ErrNoGroup
	}
	c := s.cursor(r.GetGroupId(), r.GetQueue())
	if c == nil || r.GetCount() == 0 || r.GetOffset() >= c.queue().durable.Offset || c.queue().durable.Offset-r.GetOffset() < uint64(r.GetCount()) {
		return nil, refusal.Invalid.Errorf("the range at offset %d with count %d is not within queue %d", r.GetOffset(), r.GetCount(), r.GetQueue())
	}
	return c, nil
}

// Ack decides to settle messages for good, whoever holds them.
func (s *Shard) Ack(ranges []*siltv1.Range) (Step, error) {
	note := &clusterv1.ShardNote{}
	var last *clusterv1.Run
	for _, r := range ranges {
		if _, err := s.cursorOf(r); err != nil {
			return Step{}, err
		}
		if last != nil && last.GetGroupId() == r.GetGroupId() && last.GetQueue() == r.GetQueue() && last.GetOffset()+last.GetCount() == r.GetOffset() {
			last.Count += uint64(r.GetCount())
			continue
		}
		last = &clusterv1.Run{GroupId: r.GetGroupId(), Queue: r.GetQueue(), Offset: r.GetOffset(), Count: uint64(r.GetCount())}
		note.Acks = append(note.Acks, last)
	}
	if last == nil {
		return Step{}, nil
	}
	return Step{Note: note}, nil
}

// Describe fills in a group's lag, leases, members and position.
func (s *Shard) Describe(groupID uint64, described *siltv1.Group) error {
	g := s.groups[groupID]
	if g == nil {
		return cluster.ErrNoGroup
	}
	ready, fresh := g.available()
	described.Members, described.Deliverable = uint32(g.members.Len()), ready+fresh
	for element := g.members.Front(); element != nil; element = element.Next() {
		if m, _ := element.Value.(*Member); m.Loading {
			for _, grant := range m.Grants {
				described.Deliverable += uint64(grant.GetRange().GetCount())
			}
		}
	}
	for i := range g.cursors {
		c := &g.cursors[i]
		described.Lag += c.held.messages + c.ready.messages + c.fresh()
		described.AckedBelow = append(described.AckedBelow, c.ackedBelow())
		for _, held := range c.held.overlapping(0, c.next) {
			if held.hold.leaseID != 0 {
				described.Leased += held.count()
			}
		}
	}
	return nil
}

// fresh counts the durable messages that have never been delivered.
func (c *cursor) fresh() uint64 { return max(c.queue().durable.Offset, c.next) - c.next }
