package shard

import (
	"container/heap"
	"maps"
	"slices"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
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
	snapshot := &clusterv1.ShardSnapshot{Time: s.time, LastLeaseId: s.lastLeaseID}
	for _, id := range slices.Sorted(maps.Keys(s.topics)) {
		t := s.topics[id]
		state := &clusterv1.TopicState{Id: id, HadGroup: t.hadGroup}
		for _, q := range t.queues {
			state.Queues = append(state.Queues, &clusterv1.QueueState{Start: toBoundary(q.start), End: toBoundary(q.end)})
		}
		snapshot.Topics = append(snapshot.Topics, state)
		for _, g := range t.groups {
			g.snapshot(snapshot)
		}
	}
	for p := range s.producers.all {
		snapshot.Producers = append(snapshot.Producers, &clusterv1.ProducerState{
			Id: p.key.id[:], Queue: p.key.queue, NextSequence: p.next, Time: p.time, Sequences: p.sequences, Offsets: p.offsets,
		})
	}
	return snapshot
}

func (g *group) snapshot(snapshot *clusterv1.ShardSnapshot) {
	state := &clusterv1.GroupState{Id: g.id, TopicId: g.topic.id}
	for i := range g.cursors {
		c := &g.cursors[i]
		state.Next, state.SuspectBelow = append(state.Next, c.next), append(state.SuspectBelow, c.suspectBelow)
		for _, r := range c.held.overlapping(0, c.next) {
			snapshot.Holds = append(snapshot.Holds, c.record(r, r.hold.terms))
		}
		for _, r := range c.ready.overlapping(0, c.next) {
			snapshot.Holds = append(snapshot.Holds, c.record(r, terms{}))
		}
	}
	snapshot.Groups = append(snapshot.Groups, state)
}

// Restore makes the shard that a snapshot describes. After replay, Start makes it ready.
func Restore(snapshot *clusterv1.ShardSnapshot) (*Shard, error) {
	s := New()
	s.time, s.lastLeaseID = snapshot.GetTime(), snapshot.GetLastLeaseId()
	for _, state := range snapshot.GetTopics() {
		t := &topic{id: state.GetId(), hadGroup: state.GetHadGroup(), queues: make([]queue, len(state.GetQueues()))}
		for i, q := range state.GetQueues() {
			t.queues[i] = queue{start: fromBoundary(q.GetStart()), end: fromBoundary(q.GetEnd()), durable: fromBoundary(q.GetEnd())}
		}
		s.topics[t.id] = t
	}
	for _, state := range snapshot.GetGroups() {
		if err := s.addGroup(&clusterv1.DeclareGroup{Id: state.GetId(), TopicId: state.GetTopicId()}); err != nil {
			return nil, err
		}
		cursors := s.groups[state.GetId()].cursors
		if len(state.GetNext()) != len(cursors) || len(state.GetSuspectBelow()) != len(cursors) {
			return nil, refusal.Damaged.Errorf("group %d does not have a position for each queue", state.GetId())
		}
		for i := range cursors {
			cursors[i].next, cursors[i].suspectBelow = state.GetNext()[i], state.GetSuspectBelow()[i]
		}
	}
	for _, record := range snapshot.GetHolds() {
		named := record.GetRun()
		if c := s.cursor(named.GetGroupId(), named.GetQueue()); c != nil {
			s.putRecorded(c, run{first: named.GetOffset(), end: named.GetOffset() + named.GetCount()}, record)
		}
	}
	for _, state := range snapshot.GetProducers() {
		p := &producer{key: producerKey{queue: state.GetQueue()}, next: state.GetNextSequence(), time: state.GetTime(), sequences: state.GetSequences(), offsets: state.GetOffsets()}
		copy(p.key.id[:], state.GetId())
		s.producers.add(p)
	}
	return s, nil
}

// Start ends recovery. Sessions died with the last process, so their leases
// end; other holds go on for what the wall clock says is left of them.
func (s *Shard) Start(now Clock, crashed bool) {
	s.now = now
	// Lease ids whose records were lost must not come again.
	s.lastLeaseID = max(s.lastLeaseID, uint64(now.Wall))
	for _, h := range s.holds {
		if h.deadline = now.Steady; !h.session {
			h.deadline += min(max(h.until-now.Wall, 0), h.length)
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
			g.cursors[i].suspectBelow = g.topic.queues[i].end.Offset
		}
	}
	s.effects = Effects{}
}
