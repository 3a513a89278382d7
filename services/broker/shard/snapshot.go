package shard

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func toBoundary(stamp batch.Stamp) *clusterv1.Boundary {
	return &clusterv1.Boundary{Offset: stamp.Offset, Time: stamp.Time, Bytes: stamp.Bytes}
}

func fromBoundary(boundary *clusterv1.Boundary) batch.Stamp {
	return batch.Stamp{Offset: boundary.GetOffset(), Time: boundary.GetTime(), Bytes: boundary.GetBytes()}
}

// snapshotter encodes a silt.cluster.v1.ShardSnapshot a piece at a time, since pieces end to end decode as the whole.
// It reuses what there is one of for every topic, as the whole would take more memory than the shard.
type snapshotter struct {
	data []byte
	err  error

	piece    clusterv1.ShardSnapshot
	topic    clusterv1.TopicState
	queues   []*clusterv1.QueueState
	group    clusterv1.GroupState
	producer clusterv1.ProducerState
}

func (w *snapshotter) flush() {
	p := &w.piece
	if w.err == nil {
		w.data, w.err = proto.MarshalOptions{}.MarshalAppend(w.data, p)
	}
	*p = clusterv1.ShardSnapshot{Topics: p.Topics[:0], Groups: p.Groups[:0], Holds: p.Holds[:0], Producers: p.Producers[:0]}
}

// Snapshot encodes everything applied so far, durable or not.
func (s *Shard) Snapshot() ([]byte, error) {
	w := &snapshotter{data: make([]byte, 0, s.snapshotBytes+s.snapshotBytes/8)}
	w.piece = clusterv1.ShardSnapshot{
		Time: s.time, LastLeaseId: s.lastLeaseID, LastSlotQueue: s.wheel.lastID, FiredTo: s.wheel.firedTo, LastPositionBlock: s.positions.last,
	}
	for filed := range s.wheel.all {
		state := &clusterv1.QueueState{Start: &clusterv1.Boundary{}, End: &clusterv1.Boundary{}}
		filed.snapshot(state)
		w.piece.Slots = append(w.piece.Slots, &clusterv1.SlotState{
			Queue: filed.id, Start: filed.key.start, Level: uint32(filed.key.level), Rank: uint32(filed.key.rank), State: state,
		})
	}
	w.flush()
	type entry struct {
		id    uint64
		topic *topic
	}
	topics := make([]entry, 0, len(s.topics))
	for id, t := range s.topics {
		topics = append(topics, entry{id, t})
	}
	slices.SortFunc(topics, func(a, b entry) int { return cmp.Compare(a.id, b.id) })
	for _, next := range topics {
		t := next.topic
		w.addTopic(t)
		for _, g := range t.groups {
			w.addGroup(g)
		}
	}
	for p := range s.producers.all {
		w.producer = clusterv1.ProducerState{
			Id: p.key.id[:], Queue: p.key.queue, NextSequence: p.next, Time: p.time, Sequences: p.sequences, Offsets: p.offsets, Sent: p.sent,
		}
		w.piece.Producers = append(w.piece.Producers, &w.producer)
		w.flush()
	}
	for record := range s.window.records {
		w.piece.Remembered = []*clusterv1.Remembered{record}
		w.flush()
	}
	s.snapshotBytes = len(w.data)
	return w.data, w.err
}

func (w *snapshotter) addTopic(t *topic) {
	for len(w.queues) < len(t.queues) {
		w.queues = append(w.queues, &clusterv1.QueueState{Start: &clusterv1.Boundary{}, End: &clusterv1.Boundary{}})
	}
	w.topic = clusterv1.TopicState{Id: t.id, HadGroup: t.hadGroup, Delayed: t.delayed, Queues: w.queues[:len(t.queues)]}
	if t.parent != nil {
		w.topic.ParentId = t.parent.id
	}
	for i, q := range t.queues {
		if q.snapshot(w.queues[i]); q.number() != uint32(i) {
			w.queues[i].Number = q.number()
		}
	}
	w.piece.Topics = append(w.piece.Topics, &w.topic)
	w.flush()
}

// snapshot fills in a state that has its boundaries.
func (q *queue) snapshot(state *clusterv1.QueueState) {
	*state.Start = clusterv1.Boundary{Offset: q.start.Offset, Time: q.start.Time, Bytes: q.start.Bytes}
	*state.End = clusterv1.Boundary{Offset: q.end.Offset, Time: q.end.Time, Bytes: q.end.Bytes}
	state.Number, state.KeyedEnd, state.ExpiringEnd, state.PositionBlocks = 0, q.keyedEnd, q.expiringEnd, q.blocks
}

func (w *snapshotter) addGroup(g *group) {
	state := &w.group
	*state = clusterv1.GroupState{Id: g.id, TopicId: g.topic.id, VoidBelow: g.voidBelow, Next: state.Next[:0], SuspectBelow: state.SuspectBelow[:0]}
	for _, c := range g.cursors {
		state.Next, state.SuspectBelow = append(state.Next, c.next), append(state.SuspectBelow, c.suspectBelow)
		if c.began > 0 || c.history != nil || c.sifting != nil && len(c.sifting.closed) > 0 {
			state.Cursors = append(state.Cursors, c.snapshot())
		}
	}
	w.piece.Groups = append(w.piece.Groups, state)
	w.flush()
	for _, c := range g.cursors {
		for _, set := range c.sets() {
			for r := range set.from(0) {
				var held terms
				if r.state.hold != nil {
					held = r.state.hold.terms
				}
				w.piece.Holds = append(w.piece.Holds, c.record(r, held))
				w.flush()
			}
		}
	}
}

func (c *cursor) snapshot() *clusterv1.CursorState {
	state := &clusterv1.CursorState{Queue: c.queue.number(), Began: c.began}
	if h := c.history; h != nil {
		state.FatesFrom = h.from
		state.Fates, state.LateFates = listFates(&h.fates), listFates(&h.late)
	}
	if f := c.sifting; f != nil {
		state.AckedAhead = packStretches(slices.Collect(f.ackedAhead.from(0)))
		for _, l := range f.closed {
			state.Closed = append(state.Closed, l.record())
		}
	}
	return state
}

func listFates(fates *spans[siltv1.Fate_State]) (list []*clusterv1.Run) {
	for r := range fates.from(0) {
		list = append(list, &clusterv1.Run{Offset: r.first, Count: r.count(), Fate: r.state})
	}
	return list
}
