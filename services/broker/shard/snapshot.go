package shard

import (
	"container/heap"
	"maps"
	"slices"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func toBoundary(stamp batch.Stamp) *clusterv1.Boundary {
	if stamp == (batch.Stamp{}) {
		return nil
	}
	return &clusterv1.Boundary{Offset: stamp.Offset, Time: stamp.Time, Bytes: stamp.Bytes}
}

func fromBoundary(boundary *clusterv1.Boundary) batch.Stamp {
	return batch.Stamp{Offset: boundary.GetOffset(), Time: boundary.GetTime(), Bytes: boundary.GetBytes()}
}

// Snapshot gives everything applied so far, durable or not. It shares memory with the shard until the next command.
func (s *Shard) Snapshot() *clusterv1.ShardSnapshot {
	snapshot := &clusterv1.ShardSnapshot{
		Time: s.time, LastLeaseId: s.lastLeaseID, Remembered: s.window.snapshot(),
		LastSlotQueue: s.wheel.lastID, FiredTo: s.wheel.firedTo, LastPositionBlock: s.positions.last,
	}
	for _, id := range slices.Sorted(maps.Keys(s.topics)) {
		t := s.topics[id]
		snapshot.Topics = append(snapshot.Topics, t.snapshot())
		for _, g := range t.groups {
			g.snapshot(snapshot)
		}
	}
	for p := range s.producers.all {
		snapshot.Producers = append(snapshot.Producers, &clusterv1.ProducerState{
			Id: p.key.id[:], Queue: p.key.queue, NextSequence: p.next, Time: p.time, Sequences: p.sequences, Offsets: p.offsets, Sent: p.sent,
		})
	}
	for filed := range s.wheel.all {
		snapshot.Slots = append(snapshot.Slots, &clusterv1.SlotState{
			Queue: filed.id, Start: filed.key.start, Level: uint32(filed.key.level), Rank: uint32(filed.key.rank), State: filed.snapshot(),
		})
	}
	return snapshot
}

func (t *topic) snapshot() *clusterv1.TopicState {
	state := &clusterv1.TopicState{Id: t.id, HadGroup: t.hadGroup, Delayed: t.delayed}
	if t.parent != nil {
		state.ParentId = t.parent.id
	}
	for i, q := range t.queues {
		if state.Queues = append(state.Queues, q.snapshot()); q.number() != uint32(i) {
			state.Queues[i].Number = q.number()
		}
	}
	return state
}

func (q *queue) snapshot() *clusterv1.QueueState {
	return &clusterv1.QueueState{Start: toBoundary(q.start), End: toBoundary(q.end), KeyedEnd: q.keyedEnd, ExpiringEnd: q.expiringEnd, PositionBlocks: q.blocks}
}

func (q *queue) restore(state *clusterv1.QueueState) {
	q.start, q.end, q.durable = fromBoundary(state.GetStart()), fromBoundary(state.GetEnd()), fromBoundary(state.GetEnd())
	q.keyedEnd, q.expiringEnd = state.GetKeyedEnd(), state.GetExpiringEnd()
}

func (g *group) snapshot(snapshot *clusterv1.ShardSnapshot) {
	state := &clusterv1.GroupState{Id: g.id, TopicId: g.topic.id, VoidBelow: g.voidBelow}
	for _, c := range g.cursors {
		state.Next, state.SuspectBelow = append(state.Next, c.next), append(state.SuspectBelow, c.suspectBelow)
		for _, set := range c.sets() {
			for r := range set.from(0) {
				var held terms
				if r.state.hold != nil {
					held = r.state.hold.terms
				}
				snapshot.Holds = append(snapshot.Holds, c.record(r, held))
			}
		}
		if c.began > 0 || c.history != nil || c.sifting != nil && len(c.sifting.closed) > 0 {
			state.Cursors = append(state.Cursors, c.snapshot())
		}
	}
	snapshot.Groups = append(snapshot.Groups, state)
}

func (c *cursor) snapshot() *clusterv1.CursorState {
	state := &clusterv1.CursorState{Queue: c.queue.number(), Began: c.began}
	if h := c.history; h != nil {
		state.FatesFrom = h.from
		for r := range h.fates.from(0) {
			state.Fates = append(state.Fates, &clusterv1.Run{Offset: r.first, Count: r.count(), Fate: r.state})
		}
	}
	if f := c.sifting; f != nil {
		state.AckedAhead = packStretches(slices.Collect(f.ackedAhead.from(0)))
		for _, l := range f.closed {
			state.Closed = append(state.Closed, l.record())
		}
	}
	return state
}

func (c *cursor) restore(state *clusterv1.CursorState) {
	if c.began = state.GetBegan(); state.GetFatesFrom() > 0 {
		c.past().from = state.GetFatesFrom()
	}
	for _, r := range state.GetFates() {
		c.past().fates.add(span[siltv1.Fate_State]{first: r.GetOffset(), end: r.GetOffset() + r.GetCount(), state: r.GetFate()})
	}
	for _, closed := range state.GetClosed() {
		c.applyClosed(closed)
	}
	for r := range unpackStretches(state.GetAckedAhead()) {
		c.sift().ackedAhead.add(r)
	}
}

// Restore makes the shard that a snapshot describes. After replay, Start makes it ready.
func Restore(snapshot *clusterv1.ShardSnapshot) (*Shard, error) {
	s := New()
	s.time, s.lastLeaseID, s.positions.last = snapshot.GetTime(), snapshot.GetLastLeaseId(), snapshot.GetLastPositionBlock()
	for _, state := range snapshot.GetTopics() {
		s.restoreTopic(state)
	}
	for _, state := range snapshot.GetGroups() {
		if err := s.restoreGroup(state); err != nil {
			return nil, err
		}
	}
	for _, record := range snapshot.GetHolds() {
		named := record.GetRun()
		if c := s.cursor(named.GetGroupId(), named.GetQueue()); c != nil {
			s.putRecorded(c, run{first: named.GetOffset(), end: named.GetOffset() + named.GetCount()}, record)
		}
	}
	for _, state := range snapshot.GetProducers() {
		p := &producer{
			key: producerKey{queue: state.GetQueue()}, next: state.GetNextSequence(), time: state.GetTime(),
			sequences: state.GetSequences(), offsets: state.GetOffsets(), sent: state.GetSent(),
		}
		copy(p.key.id[:], state.GetId())
		s.producers.add(p)
	}
	for _, record := range snapshot.GetRemembered() {
		s.window.add(record)
	}
	s.wheel.lastID, s.wheel.firedTo = max(snapshot.GetLastSlotQueue(), slotBit), snapshot.GetFiredTo()
	for _, state := range snapshot.GetSlots() {
		q := s.wheel.open(state.GetQueue(), slotKey{start: state.GetStart(), level: uint8(state.GetLevel()), rank: uint8(state.GetRank())})
		if q == nil {
			return nil, refusal.Damaged.Errorf("timer slot %#x has no valid level, or is listed twice", state.GetQueue())
		}
		q.restore(state.GetState())
	}
	return s, nil
}

func (s *Shard) restoreTopic(state *clusterv1.TopicState) {
	t := s.ensureTopic(state.GetId(), state.GetParentId())
	t.hadGroup, t.delayed = state.GetHadGroup(), state.GetDelayed()
	for i, stored := range state.GetQueues() {
		q := t.ensureQueue(max(uint32(i), stored.GetNumber()))
		q.restore(stored)
		for _, number := range stored.GetPositionBlocks() {
			s.positions.add(q, number)
		}
		s.positions.cover(q) // for a checkpoint from before there were positions
	}
}

func (s *Shard) restoreGroup(state *clusterv1.GroupState) error {
	if err := s.addGroup(&clusterv1.DeclareGroup{Id: state.GetId(), TopicId: state.GetTopicId(), Transient: true}); err != nil {
		return err
	}
	g := s.groups[state.GetId()]
	if len(state.GetNext()) != len(g.cursors) || len(state.GetSuspectBelow()) != len(g.cursors) {
		return refusal.Damaged.Errorf("group %d does not have a position for each queue", state.GetId())
	}
	g.voidBelow = state.GetVoidBelow()
	for i, c := range g.cursors {
		c.next, c.suspectBelow, c.began = state.GetNext()[i], state.GetSuspectBelow()[i], 0
	}
	for _, stored := range state.GetCursors() {
		if c := s.cursor(g.id, stored.GetQueue()); c != nil {
			c.restore(stored)
		}
	}
	return nil
}

// Start ends recovery. Sessions died with the last process, so their leases
// end; other holds go on for what the wall clock says is left of them.
func (s *Shard) Start(now Clock, crashed bool) {
	s.now = now
	// Lease ids whose records were lost must not come again.
	s.lastLeaseID = max(s.lastLeaseID, uint64(now.Wall))
	for _, h := range s.holds {
		if h.at = now.Steady; !h.session {
			h.at += min(max(h.until-now.Wall, 0), h.length)
		}
	}
	heap.Init(&s.holds)
	s.expireHolds()
	// However long the server was down, a producer gets its full time to retry.
	for p := range s.producers.all {
		p.time = max(p.time, now.Wall)
	}
	for _, g := range s.groups {
		for i := 0; crashed && i < len(g.cursors); i++ {
			g.cursors[i].suspectBelow = g.cursors[i].queue.end.Offset
		}
	}
	s.effects = Effects{}
}
