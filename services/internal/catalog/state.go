// Package catalog holds the topics and groups of a store: the state machine
// that the meta service journals, and the copy that other services follow.
//
// Entries are never changed, only replaced. Ids are never reused.
package catalog

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/google/btree"

	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

type (
	// Topic is a topic's entry.
	Topic = clusterv1.Topic
	// Group is a group's entry.
	Group = clusterv1.Group
	// Change is one step of the catalog.
	Change = clusterv1.CatalogChange
)

const treeDegree = 32

// named orders topics by namespace and name, and groups by topic and name.
type named[T any] struct {
	namespace string
	topicID   uint64
	name      string
	entry     *T
}

func less[T any](a, b named[T]) bool {
	switch {
	case a.topicID != b.topicID:
		return a.topicID < b.topicID
	case a.namespace != b.namespace:
		return a.namespace < b.namespace
	}
	return a.name < b.name
}

func topicKey(topic *Topic) named[Topic] {
	return named[Topic]{namespace: topic.GetNamespace(), name: topic.GetName(), entry: topic}
}

func groupKey(group *Group) named[Group] {
	return named[Group]{topicID: group.GetTopicId(), name: group.GetName(), entry: group}
}

type tombstoneKey struct{ topicID, groupID uint64 }

func keyOf(tombstone *clusterv1.Tombstone) tombstoneKey {
	return tombstoneKey{topicID: tombstone.GetTopicId(), groupID: tombstone.GetGroupId()}
}

// State is the catalog. It does no I/O and is not safe for concurrent use.
type State struct {
	topicsByName *btree.BTreeG[named[Topic]]
	groupsByName *btree.BTreeG[named[Group]]
	topics       map[uint64]*Topic
	groups       map[uint64]*Group
	tombstones   map[tombstoneKey]*clusterv1.Tombstone

	Shards                   uint32
	LastTopicID, LastGroupID uint64
}

// NewState makes the catalog that a snapshot describes. Nil gives an empty one.
func NewState(snapshot *clusterv1.CatalogSnapshot) *State {
	s := &State{
		topicsByName: btree.NewG(treeDegree, less[Topic]), groupsByName: btree.NewG(treeDegree, less[Group]),
		topics: make(map[uint64]*Topic, len(snapshot.GetTopics())), groups: make(map[uint64]*Group, len(snapshot.GetGroups())),
		tombstones: map[tombstoneKey]*clusterv1.Tombstone{},
	}
	for _, topic := range snapshot.GetTopics() {
		s.putTopic(topic)
	}
	for _, group := range snapshot.GetGroups() {
		s.putGroup(group)
	}
	for _, tombstone := range snapshot.GetTombstones() {
		s.tombstones[keyOf(tombstone)] = tombstone
	}
	s.Shards, s.LastTopicID, s.LastGroupID = snapshot.GetShards(), snapshot.GetLastTopicId(), snapshot.GetLastGroupId()
	return s
}

// Snapshot lists everything, sharing the entries.
func (s *State) Snapshot() *clusterv1.CatalogSnapshot {
	snapshot := &clusterv1.CatalogSnapshot{Shards: s.Shards, LastTopicId: s.LastTopicID, LastGroupId: s.LastGroupID}
	snapshot.Topics = s.AllTopics()
	s.groupsByName.Ascend(func(group named[Group]) bool {
		snapshot.Groups = append(snapshot.Groups, group.entry)
		return true
	})
	snapshot.Tombstones = slices.SortedFunc(maps.Values(s.tombstones), func(a, b *clusterv1.Tombstone) int {
		return cmp.Or(cmp.Compare(a.GetTopicId(), b.GetTopicId()), cmp.Compare(a.GetGroupId(), b.GetGroupId()))
	})
	return snapshot
}

// Apply makes a change that the meta service has decided.
func (s *State) Apply(change *Change) {
	switch change := change.GetChange().(type) {
	case *clusterv1.CatalogChange_PutTopic:
		s.putTopic(change.PutTopic)
	case *clusterv1.CatalogChange_PutGroup:
		s.putGroup(change.PutGroup)
	case *clusterv1.CatalogChange_Delete:
		s.tombstones[keyOf(change.Delete)] = change.Delete
		s.deleteTopic(s.topics[change.Delete.GetTopicId()])
		s.deleteGroup(s.groups[change.Delete.GetGroupId()])
	case *clusterv1.CatalogChange_Forget:
		delete(s.tombstones, keyOf(change.Forget))
	case *clusterv1.CatalogChange_AddShard:
		s.Shards = max(s.Shards, change.AddShard+1)
	}
}

func (s *State) putTopic(topic *Topic) {
	s.topics[topic.GetId()] = topic
	s.topicsByName.ReplaceOrInsert(topicKey(topic))
	s.LastTopicID = max(s.LastTopicID, topic.GetId())
}

func (s *State) putGroup(group *Group) {
	s.groups[group.GetId()] = group
	s.groupsByName.ReplaceOrInsert(groupKey(group))
	s.LastGroupID = max(s.LastGroupID, group.GetId())
}

func (s *State) deleteTopic(topic *Topic) {
	if topic == nil {
		return
	}
	for _, group := range slices.Collect(s.Groups(topic.GetId(), "")) {
		s.deleteGroup(group)
	}
	delete(s.topics, topic.GetId())
	s.topicsByName.Delete(topicKey(topic))
}

func (s *State) deleteGroup(group *Group) {
	if group != nil {
		delete(s.groups, group.GetId())
		s.groupsByName.Delete(groupKey(group))
	}
}

// Topic gives the topic of that name, or nil.
func (s *State) Topic(namespace, name string) *Topic {
	found, _ := s.topicsByName.Get(named[Topic]{namespace: namespace, name: name})
	return found.entry
}

// TopicByID gives the topic with that id, or nil.
func (s *State) TopicByID(id uint64) *Topic { return s.topics[id] }

// Group gives a topic's group of that name, or nil.
func (s *State) Group(topicID uint64, name string) *Group {
	found, _ := s.groupsByName.Get(named[Group]{topicID: topicID, name: name})
	return found.entry
}

// GroupByID gives the group with that id, or nil.
func (s *State) GroupByID(id uint64) *Group { return s.groups[id] }

// AllTopics lists the topics of every namespace.
func (s *State) AllTopics() []*Topic {
	topics := make([]*Topic, 0, len(s.topics))
	s.topicsByName.Ascend(func(topic named[Topic]) bool {
		topics = append(topics, topic.entry)
		return true
	})
	return topics
}

// Topics yields a namespace's topics in order, from a name on.
func (s *State) Topics(namespace, from string) iter.Seq[*Topic] {
	return func(yield func(*Topic) bool) {
		s.topicsByName.AscendGreaterOrEqual(named[Topic]{namespace: namespace, name: from}, func(topic named[Topic]) bool {
			return topic.namespace == namespace && yield(topic.entry)
		})
	}
}

// Groups yields a topic's groups in order, from a name on.
func (s *State) Groups(topicID uint64, from string) iter.Seq[*Group] {
	return func(yield func(*Group) bool) {
		s.groupsByName.AscendGreaterOrEqual(named[Group]{topicID: topicID, name: from}, func(group named[Group]) bool {
			return group.topicID == topicID && yield(group.entry)
		})
	}
}
