package shard

import (
	"math"
	"slices"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/bufpool"
	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

// Part is a stamped batch for a queue.
type Part struct {
	Queue uint64
	Batch batch.Batch
}

// Step is a decided change, to be logged as one record and then applied, before anything else is decided.
type Step struct {
	Parts []Part
	Note  *clusterv1.ShardNote
	// Discards are the messages that it lets the journal delete.
	Discards []*clusterv1.Discard
	// pooled says that the batches were made for the step.
	pooled bool
}

// IsEmpty reports whether the step changes nothing.
func (s Step) IsEmpty() bool { return s.Note == nil && len(s.Parts) == 0 }

// Recycle gives back the memory of a step that is done with.
func (s Step) Recycle() {
	for i := 0; s.pooled && i < len(s.Parts); i++ {
		bufpool.Put(s.Parts[i].Batch)
	}
}

// Apply applies a logged step. Its batches can be seen once the durable position reaches position.
func (s *Shard) Apply(step Step, position uint64) error {
	for _, part := range step.Parts {
		if err := s.ApplyBatch(part.Queue, part.Batch, position); err != nil {
			return err
		}
	}
	if step.Note == nil {
		return nil
	}
	return s.ApplyNote(step.Note)
}

// DeclareTopic decides to make those of a topic's own queues that do not exist.
func (s *Shard) DeclareTopic(entry *clusterv1.Topic) Step {
	if t := s.topics[entry.GetId()]; t != nil && t.width() >= entry.GetQueues() {
		return Step{}
	}
	return Step{Note: &clusterv1.ShardNote{DeclareTopic: &clusterv1.DeclareTopic{Id: entry.GetId(), Queues: entry.GetQueues(), ParentId: entry.GetParentId()}}}
}

// DeclareGroup decides to make a group's cursors, unless they exist or its topic does not.
func (s *Shard) DeclareGroup(entry *clusterv1.Group) Step {
	if s.groups[entry.GetId()] != nil || s.topics[entry.GetTopicId()] == nil {
		return Step{}
	}
	return Step{Note: &clusterv1.ShardNote{DeclareGroup: &clusterv1.DeclareGroup{
		Id: entry.GetId(), TopicId: entry.GetTopicId(), FromLatest: entry.GetFromLatest(), Transient: entry.GetIdleExpiry() > 0,
	}}}
}

// Drop decides to remove a group, or a topic with its half messages, if it exists.
func (s *Shard) Drop(tombstone *clusterv1.Tombstone) Step {
	t := s.topics[tombstone.GetTopicId()]
	if t == nil && s.groups[tombstone.GetGroupId()] == nil {
		return Step{}
	}
	step := Step{Note: &clusterv1.ShardNote{Drop: tombstone}}
	if t == nil {
		return step
	}
	for _, dropped := range append([]*topic{t}, t.halves...) {
		for _, q := range dropped.queues {
			if q.start.Offset < q.end.Offset {
				step.Discards = append(step.Discards, q.discard(q.end))
			}
		}
	}
	return step
}

func (q *queue) discard(below batch.Stamp) *clusterv1.Discard {
	return &clusterv1.Discard{Queue: q.id, Below: below.Offset, FirstTime: q.start.Time, LastTime: below.Time}
}

// ApplyNote applies a logged note.
func (s *Shard) ApplyNote(note *clusterv1.ShardNote) error {
	if declared := note.GetDeclareTopic(); declared != nil {
		t := s.ensureTopic(declared.GetId(), declared.GetParentId())
		for number := range declared.GetQueues() {
			t.ensureQueue(number)
		}
		s.effects.Changed = append(s.effects.Changed, t.id)
	}
	if declared := note.GetDeclareGroup(); declared != nil {
		if err := s.addGroup(declared); err != nil {
			return err
		}
	}
	s.applyProgress(note)
	s.applySends(note)
	if trim := note.GetTrim(); trim != nil {
		s.applyTrim(trim)
	}
	if dropped := note.GetDrop(); dropped != nil {
		s.dropGroup(s.groups[dropped.GetGroupId()])
		s.dropTopic(s.topics[dropped.GetTopicId()])
	}
	return nil
}

func (s *Shard) applyProgress(note *clusterv1.ShardNote) {
	for _, sift := range note.GetSifts() {
		s.applySift(sift)
	}
	for _, held := range note.GetHolds() {
		s.applyHold(held)
	}
	for _, acked := range note.GetAcks() {
		s.applyAck(acked)
	}
	if seek := note.GetSeek(); seek != nil {
		s.applySeek(seek)
	}
}

func (s *Shard) applySends(note *clusterv1.ShardNote) {
	if sent := note.GetSent(); sent != nil {
		s.producers.noteSent(sent, max(s.time, sent.GetTime()))
	}
	for _, remembered := range note.GetRemembered() {
		s.window.add(remembered)
	}
	for _, count := range note.GetTimerCounts() {
		if t := s.topics[count.GetTopicId()]; t != nil {
			t.delayed += count.GetChange()
		}
	}
	if drain := note.GetDrain(); drain != nil {
		s.applyDrain(drain)
	}
}

func (s *Shard) ensureTopic(id, parentID uint64) *topic {
	if s.topics[id] == nil {
		t := &topic{id: id, parent: s.topics[parentID]}
		t.queues, t.groups = t.queuesRoom[:0], t.groupsRoom[:0]
		if s.topics[id] = t; t.parent != nil {
			t.parent.halves = append(t.parent.halves, t)
		}
	}
	return s.topics[id]
}

func (s *Shard) addGroup(declared *clusterv1.DeclareGroup) error {
	t := s.topics[declared.GetTopicId()]
	if t == nil {
		return refusal.Damaged.Errorf("group %d is of topic %d, which does not exist", declared.GetId(), declared.GetTopicId())
	}
	g := &group{id: declared.GetId(), topic: t}
	g.cursors = g.cursorsRoom[:0]
	for i, q := range t.queues {
		c := &g.firstCursor
		if i > 0 {
			c = &cursor{}
		}
		c.group, c.queue, c.next = g, q, q.start.Offset
		if declared.GetFromLatest() || c.isRedrive() {
			c.next, c.began = q.end.Offset, q.end.Offset
		}
		g.cursors = append(g.cursors, c)
	}
	s.groups[g.id], t.groups, t.hadGroup = g, append(t.groups, g), t.hadGroup || !declared.GetTransient()
	return nil
}

func (s *Shard) dropGroup(g *group) {
	if g == nil {
		return
	}
	for _, c := range g.cursors {
		s.clear(c)
	}
	for member := range g.members.all() {
		s.evict(member, nil)
	}
	s.alarms.remove(g)
	g.entry = nil
	g.topic.groups = slices.DeleteFunc(g.topic.groups, func(other *group) bool { return other == g })
	delete(s.groups, g.id)
}

func (s *Shard) dropTopic(t *topic) {
	if t == nil {
		return
	}
	for len(t.halves) > 0 {
		s.dropTopic(t.halves[0])
	}
	for len(t.groups) > 0 {
		s.dropGroup(t.groups[len(t.groups)-1])
	}
	for _, q := range t.queues {
		s.positions.forget(q, math.MaxUint64)
	}
	if t.parent != nil {
		t.parent.halves = slices.DeleteFunc(t.parent.halves, func(other *topic) bool { return other == t })
	}
	delete(s.topics, t.id)
	s.effects.Changed = append(s.effects.Changed, t.id)
}
