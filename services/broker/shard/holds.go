package shard

import (
	"cmp"
	"container/list"

	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// terms say how messages are held: leased if there is a lease id, given up if there is a cause,
// waiting if there is a length, else not at all.
type terms struct {
	leaseID uint64
	length  int64
	// until is on the wall clock, for a restart.
	until int64
	// session leases end with their member, which is nil after a restart.
	// Of any other lease, the member is its poller.
	member, poller *Member
	session        bool
	// ordered leases block their keys. An alone lease was all that its member had.
	ordered, alone bool

	// What is given up is on its way to the dead letters if it is doomed, and else stuck.
	doomed bool
	cause  siltv1.Cause
	error  string
}

func (t *terms) isStuck() bool { return t.cause != 0 && !t.doomed }

// hold keeps some runs of one cursor, all within [first, end), from being delivered.
type hold struct {
	terms
	// rank is the deadline, in steady time. What is given up has none.
	rank
	cursor     *cursor
	first, end uint64
	remaining  uint64
	// element is in the member's holds, or the shard's doomed.
	element *list.Element
}

func (h *hold) has(candidate state) bool { return candidate.hold == h }

func (s *Shard) cutHeld(dst []run, c *cursor, first, end uint64, match func(state) bool) []run {
	parts := c.held.cut(dst, first, end, match)
	for _, part := range parts[len(dst):] {
		h := part.state.hold
		c.countHeld(part, -1)
		if h.member != nil {
			h.member.lose(h, part.count())
		} else if h.leaseID != 0 && !h.session {
			c.group.polledAt = s.now.Steady
		}
		if h.remaining -= part.count(); h.remaining > 0 {
			continue
		}
		if s.holds.remove(h); h.member != nil {
			h.member.holds.Remove(h.element)
		} else if h.doomed {
			s.doomed.Remove(h.element)
		}
	}
	return parts
}

// put gives a state to messages that are in no set.
func (s *Shard) put(c *cursor, r run, t terms) {
	if t.leaseID == 0 {
		s.stir(c.group)
		c.watchExpiry(r)
	}
	if r.state.hold = nil; t.length == 0 && t.cause == 0 {
		c.putBack(r)
		return
	}
	h := &hold{terms: t, cursor: c, first: r.first, end: r.end, remaining: r.count()}
	switch {
	case t.doomed:
		h.element, s.effects.Doomed = s.doomed.PushBack(h), true
	case t.member != nil:
		h.element = t.member.holds.PushBack(h)
		t.member.holding += r.count()
	}
	if t.length > 0 {
		s.holds.set(h, s.now.Steady+t.length)
	}
	r.state.hold = h
	c.held.insert(r)
	c.countHeld(r, 1)
}

// putAndLog is put for a live command.
func (s *Shard) putAndLog(c *cursor, r run, t terms) {
	if t.length > 0 {
		t.until = s.now.Wall + t.length
	}
	s.unlogged.addHold(c, r, t)
	s.put(c, r, t)
}

// addHold lets leases that are made together share a record, as there may be one for every message.
func (u *unlogged) addHold(c *cursor, r run, t terms) {
	r.state.hold, t.alone = nil, false
	last := &u.last
	if last.terms.leaseID++; len(u.holds) > 0 && last.terms.leaseID > 1 && last.terms == t && last.cursor == c && last.run.state == r.state && last.run.end <= r.first {
		record := u.holds[len(u.holds)-1]
		record.More = append(record.More, r.first-last.run.end, r.count())
	} else {
		u.holds = append(u.holds, c.record(r, t))
	}
	last.cursor, last.run, last.terms = c, r, t
}

func (c *cursor) record(r run, t terms) *clusterv1.Hold {
	return &clusterv1.Hold{
		Run: c.name(r.first, r.end), Attempts: r.state.attempts, Excused: r.state.excused, Lost: r.state.lost,
		LeaseId: t.leaseID, Length: t.length, Until: t.until, Session: t.session, Ordered: t.ordered,
		Cause: t.cause, Error: t.error, Doomed: t.doomed,
	}
}

// applyHold replays a hold. Messages acked since stay acked.
func (s *Shard) applyHold(record *clusterv1.Hold) {
	named := record.GetRun()
	c, leaseID := s.cursor(named.GetGroupId(), named.GetQueue()), record.GetLeaseId()
	if c == nil {
		return
	}
	for r := range unpackStretches(append([]uint64{named.GetOffset(), named.GetCount()}, record.GetMore()...)) {
		for _, part := range s.take(nil, c, r.first, r.end) {
			s.putRecorded(c, part, record, leaseID)
		}
		leaseID++
	}
}

func (s *Shard) putRecorded(c *cursor, r run, record *clusterv1.Hold, leaseID uint64) {
	r.state = state{attempts: record.GetAttempts(), excused: record.GetExcused(), lost: record.GetLost()}
	s.lastLeaseID = max(s.lastLeaseID, leaseID)
	s.put(c, r, terms{
		leaseID: leaseID, length: record.GetLength(), until: record.GetUntil(), session: record.GetSession(),
		ordered: record.GetOrdered(), cause: record.GetCause(), error: record.GetError(), doomed: record.GetDoomed(),
	})
}

// endHold ends a wait, or a lease whose holder has said nothing.
func (s *Shard) endHold(h *hold) {
	for _, part := range s.cutHeld(nil, h.cursor, h.first, h.end, h.has) {
		if h.leaseID != 0 {
			s.takeBackLost(h.cursor, part)
		} else {
			s.put(h.cursor, part, terms{})
		}
	}
}

func (s *Shard) expireHolds() {
	for s.holds.lowest() <= s.now.Steady {
		h := s.holds.top()
		if m := cmp.Or(h.member, h.poller); m != nil && m.Loading && m.awaits(h.leaseID) {
			s.holds.set(h, s.now.Steady+h.length) // a slow bucket must not use up attempts
		} else {
			s.endHold(h)
		}
	}
}
