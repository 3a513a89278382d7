package shard

import (
	"slices"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

// Step is a decided change: a note to log and apply, and the messages that it lets the journal delete.
// A step without a note changes nothing.
type Step struct {
	Note     *clusterv1.ShardNote
	Discards []*clusterv1.Discard
}

// DeclareTopic decides to make a topic's queues, unless they exist.
func (s *Shard) DeclareTopic(entry *clusterv1.Topic) Step {
	if s.topics[entry.GetId()] != nil {
		return Step{}
	}
	return Step{Note: &clusterv1.ShardNote{DeclareTopic: &clusterv1.DeclareTopic{Id: entry.GetId(), Queues: entry.GetQueues()}}}
}

// DeclareGroup decides to make a group's cursors, unless they exist or its topic does not.
func (s *Shard) DeclareGroup(entry *clusterv1.Group) Step {
	if s.groups[entry.GetId()] != nil || s.topics[entry.GetTopicId()] == nil {
		return Step{}
	}
	return Step{Note: &clusterv1.ShardNote{DeclareGroup: &clusterv1.DeclareGroup{
		Id: entry.GetId(), TopicId: entry.GetTopicId(), FromLatest: entry.GetFromLatest(),
	}}}
}

// Drop decides to remove a topic or a group, if it exists.
func (s *Shard) Drop(tombstone *clusterv1.Tombstone) Step {
	t := s.topics[tombstone.GetTopicId()]
	if t == nil && s.groups[tombstone.GetGroupId()] == nil {
		return Step{}
	}
	step := Step{Note: &clusterv1.ShardNote{Drop: tombstone}}
	for i := 0; t != nil && i < len(t.queues); i++ {
		if q := &t.queues[i]; q.start.Offset < q.end.Offset {
			step.Discards = append(step.Discards, q.discard(QueueID(t.id, uint32(i)), q.end))
		}
	}
	return step
}

func (q *queue) discard(queueID uint64, below batch.Stamp) *clusterv1.Discard {
	return &clusterv1.Discard{Queue: queueID, Below: below.Offset, FirstTime: q.start.Time, LastTime: below.Time}
}

// ApplyNote applies a logged note.
func (s *Shard) ApplyNote(note *clusterv1.ShardNote) error {
	if declared := note.GetDeclareTopic(); declared != nil {
		s.topics[declared.GetId()] = &topic{id: declared.GetId(), queues: make([]queue, declared.GetQueues())}
	}
	if declared := note.GetDeclareGroup(); declared != nil {
		if err := s.addGroup(declared); err != nil {
			return err
		}
	}
	for _, held := range note.GetHolds() {
		s.applyHold(held)
	}
	for _, acked := range note.GetAcks() {
		if c := s.cursor(acked.GetGroupId(), acked.GetQueue()); c != nil {
			s.settle(c, acked.GetOffset(), acked.GetOffset()+acked.GetCount())
		}
	}
	if trim := note.GetTrim(); trim != nil {
		s.applyTrim(trim)
	}
	if dropped := note.GetDrop(); dropped != nil {
		s.dropGroup(s.groups[dropped.GetGroupId()])
		s.dropTopic(s.topics[dropped.GetTopicId()])
	}
	return nil
}

func (s *Shard) addGroup(declared *clusterv1.DeclareGroup) error {
	t := s.topics[declared.GetTopicId()]
	if t == nil {
		return refusal.Damaged.Errorf("group %d is of topic %d, which does not exist", declared.GetId(), declared.GetTopicId())
	}
	g := &group{id: declared.GetId(), topic: t, cursors: make([]cursor, len(t.queues))}
	for i := range g.cursors {
		g.cursors[i] = cursor{group: g, number: uint32(i), next: t.queues[i].start.Offset}
		if declared.GetFromLatest() {
			g.cursors[i].next = t.queues[i].end.Offset
		}
	}
	s.groups[g.id], t.groups, t.hadGroup = g, append(t.groups, g), true
	return nil
}

func (s *Shard) dropGroup(g *group) {
	if g == nil {
		return
	}
	for i := range g.cursors {
		s.settle(&g.cursors[i], 0, g.cursors[i].next)
	}
	for element := g.members.Front(); element != nil; element = g.members.Front() {
		member, _ := element.Value.(*Member)
		s.Leave(member)
		s.effects.Woken = append(s.effects.Woken, member)
	}
	g.topic.groups = slices.DeleteFunc(g.topic.groups, func(other *group) bool { return other == g })
	delete(s.groups, g.id)
}

func (s *Shard) dropTopic(t *topic) {
	if t == nil {
		return
	}
	for len(t.groups) > 0 {
		s.dropGroup(t.groups[len(t.groups)-1])
	}
	delete(s.topics, t.id)
	s.effects.Changed = append(s.effects.Changed, t.id)
}
