package shard

import (
	"container/list"
	"time"

	"google.golang.org/protobuf/proto"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/cluster"
)

// A group that has this many unacked deliveries, or this many separate runs of
// them, gets no new messages until it acks some. That bounds its memory.
const (
	MaxUnacked     = 1 << 20
	MaxUnackedRuns = 1 << 17
)

// Member is one consumer of a group.
type Member struct {
	// Grants are leases that the driver has yet to deliver, oldest first. They are replaced, never changed.
	Grants []*siltv1.Lease
	// Loading says that the driver is reading the grants' messages.
	Loading bool
	// Owner is the driver's.
	Owner any

	// group is nil once the member has left.
	group   *group
	lease   int64
	session bool
	want    uint64
	holds   list.List
	// place is its element in the group's members, and turn in the hungry.
	place, turn *list.Element
}

// Gone reports whether the member has left, or lost its group.
func (m *Member) Gone() bool { return m.group == nil }

// TopicID gives the topic of a member that is not gone.
func (m *Member) TopicID() uint64 { return m.group.topic.id }

// Sent takes the first messages of the first grant out of the grants, unless they have been returned meanwhile.
func (m *Member) Sent(sent *siltv1.Range) {
	if len(m.Grants) == 0 || m.Grants[0].GetRange().GetLeaseId() != sent.GetLeaseId() {
		return
	}
	first := m.Grants[0]
	if m.Grants = m.Grants[1:]; first.GetRange().GetCount() > sent.GetCount() {
		rest := proto.CloneOf(first)
		rest.Range.Offset += uint64(sent.GetCount())
		rest.Range.Count -= sent.GetCount()
		m.Grants = append([]*siltv1.Lease{rest}, m.Grants...)
	}
}

// Join adds a member. A session's leases end when it leaves; any other member is granted messages only once.
func (s *Shard) Join(groupID uint64, lease time.Duration, session bool) (*Member, error) {
	g := s.groups[groupID]
	if g == nil {
		return nil, cluster.ErrNoGroup
	}
	m := &Member{group: g, lease: int64(lease), session: session}
	m.place = g.members.PushBack(m)
	return m, nil
}

// Want sets how many more messages a member may be granted.
func (s *Shard) Want(m *Member, count uint64) {
	if m.Gone() {
		return
	}
	switch m.want = count; {
	case count > 0 && m.turn == nil:
		m.turn = m.group.hungry.PushBack(m)
		s.stir(m.group)
	case count == 0 && m.turn != nil:
		m.group.hungry.Remove(m.turn)
		m.turn = nil
	}
}

// Leave removes a member. Its undelivered grants, and a session's leases, go back to the group.
func (s *Shard) Leave(m *Member) {
	if m.Gone() {
		return
	}
	s.Want(m, 0)
	s.ReturnGrants(m)
	for element := m.holds.Front(); element != nil; element = m.holds.Front() {
		h, _ := element.Value.(*hold)
		s.endHold(h)
	}
	m.group.members.Remove(m.place)
	m.group = nil
}

// Resign is Leave for a session whose handlers saw nothing of what it still holds.
func (s *Shard) Resign(m *Member) {
	for element := m.holds.Front(); element != nil && !m.Gone(); element = m.holds.Front() {
		h, _ := element.Value.(*hold)
		for _, part := range s.cutHeld(h.cursor, h.first, h.end, func(r run) bool { return r.hold == h }) {
			part.attempts--
			s.putAndLog(h.cursor, part, terms{})
		}
	}
	s.Leave(m)
}

// ReturnGrants gives back what a member was granted but will not be sent.
func (s *Shard) ReturnGrants(m *Member) {
	for _, grant := range m.Grants {
		_, _ = s.Release([]*siltv1.Range{grant.GetRange()}, cluster.Retry{Unseen: true}) // fails only if the group is gone
	}
	m.Grants = nil
}

// PruneGrants takes out of a member's grants the messages that have been acked, removed or leased to another since.
func (s *Shard) PruneGrants(m *Member) {
	var kept []*siltv1.Lease
	for _, grant := range m.Grants {
		r := grant.GetRange()
		first, end := r.GetOffset(), r.GetOffset()+uint64(r.GetCount())
		c := &m.group.cursors[r.GetQueue()]
		for _, held := range c.held.overlapping(first, end) {
			if leasedAs(r)(held) {
				held.first, held.end = max(held.first, first), min(held.end, end)
				kept = append(kept, c.lease(held, r.GetLeaseId()))
			}
		}
	}
	m.Grants = kept
}

func (c *cursor) lease(r run, id uint64) *siltv1.Lease {
	return &siltv1.Lease{
		Range:   &siltv1.Range{GroupId: c.group.id, LeaseId: id, Queue: c.number, Offset: r.first, Count: uint32(r.count())},
		Attempt: r.attempts, Redelivered: r.attempts > 1 || r.first < c.suspectBelow,
	}
}

func (s *Shard) stir(g *group) {
	if !g.stirred && g.hungry.Len() > 0 {
		g.stirred, s.stirred = true, append(s.stirred, g)
	}
}

// dispatch shares each stirred group's messages evenly among its hungry members, taking turns.
func (s *Shard) dispatch() {
	for _, g := range s.stirred {
		ready, fresh := g.available()
		for sharers := 0; ready+fresh > 0 && g.hungry.Len() > 0; sharers-- {
			if sharers == 0 {
				sharers = g.hungry.Len()
			}
			m, _ := g.hungry.Front().Value.(*Member)
			count := min(m.want, (ready+fresh+uint64(sharers)-1)/uint64(sharers))
			again := min(count, ready)
			s.grant(m, again, (*cursor).takeReady)
			s.grant(m, count-again, (*cursor).takeFresh)
			ready, fresh = ready-again, fresh-(count-again)
			s.effects.Woken = append(s.effects.Woken, m)
			if m.want -= count; m.want == 0 || !m.session {
				s.Want(m, 0)
			} else {
				g.hungry.MoveToBack(m.turn)
			}
		}
		g.stirred = false
	}
	clear(s.stirred)
	s.stirred = s.stirred[:0]
}

// available counts the messages that can be delivered again, and for the first time.
func (g *group) available() (ready, fresh uint64) {
	var unacked uint64
	var unackedRuns int
	for i := range g.cursors {
		c := &g.cursors[i]
		ready, fresh = ready+c.ready.messages, fresh+c.fresh()
		unacked, unackedRuns = unacked+c.held.messages+c.ready.messages, unackedRuns+c.held.len()+c.ready.len()
	}
	if unacked >= MaxUnacked || unackedRuns >= MaxUnackedRuns {
		return ready, 0
	}
	return ready, min(fresh, MaxUnacked-unacked)
}

// grant leases count messages, which must be there, taking them from the queues in turn.
func (s *Shard) grant(m *Member, count uint64, take func(*cursor, uint64) run) {
	g := m.group
	for count > 0 {
		c := &g.cursors[g.turn]
		taken := take(c, count)
		// A queue keeps its turn while it has more, so that its scattered messages are read together.
		if taken.count() == 0 || taken.count() == count {
			g.turn = (g.turn + 1) % len(g.cursors)
		}
		if taken.count() == 0 {
			continue
		}
		taken.attempts++
		s.lastLeaseID++
		leased := terms{leaseID: s.lastLeaseID, length: m.lease, session: m.session}
		if m.session {
			leased.member = m
		}
		s.putAndLog(c, taken, leased)
		m.Grants = append(m.Grants, c.lease(taken, leased.leaseID))
		count -= taken.count()
	}
}

func (c *cursor) takeReady(most uint64) run {
	oldest, ok := c.ready.min()
	if !ok {
		return run{}
	}
	return c.ready.cut(oldest.first, c.stopAtSuspects(oldest.first, oldest.first+min(most, oldest.count())), nil)[0]
}

func (c *cursor) takeFresh(most uint64) run {
	taken := run{first: c.next, end: c.stopAtSuspects(c.next, c.next+min(most, c.fresh()))}
	c.next = taken.end
	return taken
}

// stopAtSuspects keeps one lease from mixing messages that may have been delivered with ones that have not.
func (c *cursor) stopAtSuspects(first, end uint64) uint64 {
	if first < c.suspectBelow {
		return min(end, c.suspectBelow)
	}
	return end
}

// UsualSize estimates the packed size of the messages that a member will get.
func (s *Shard) UsualSize(m *Member) int64 {
	var bytes, count uint64
	for i := 0; !m.Gone() && i < len(m.group.topic.queues); i++ {
		q := &m.group.topic.queues[i]
		bytes, count = bytes+q.end.Bytes-q.start.Bytes, count+q.end.Offset-q.start.Offset
	}
	return int64(max(bytes/max(count, 1), 1))
}
