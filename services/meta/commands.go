package meta

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/catalog"
	"github.com/siltmq/silt/services/internal/cluster"
)

func putTopic(topic *catalog.Topic) ([]*catalog.Change, error) {
	return []*catalog.Change{{Change: &clusterv1.CatalogChange_PutTopic{PutTopic: topic}}}, catalog.CheckTopic(topic)
}

func putGroup(state *catalog.State, group *catalog.Group) ([]*catalog.Change, error) {
	return []*catalog.Change{{Change: &clusterv1.CatalogChange_PutGroup{PutGroup: group}}}, catalog.CheckGroup(state.TopicByID(group.GetTopicId()), group)
}

// CreateTopic implements cluster.Meta.
func (s *Service) CreateTopic(ctx context.Context, topic *catalog.Topic) (*catalog.Topic, error) {
	if err := s.journal.Admit(ctx); err != nil {
		return nil, err
	}
	err := s.change(ctx, func(state *catalog.State) ([]*catalog.Change, error) {
		if parent := topic.GetParentId(); parent != 0 && state.TopicByID(parent) == nil {
			return nil, cluster.ErrNoTopic
		}
		if existing := state.Topic(topic.GetNamespace(), topic.GetName()); existing != nil {
			topic = existing
			return nil, refusal.AlreadyExists.Errorf("topic %q already exists", topic.GetName())
		}
		topic.Id, topic.Created = state.LastTopicID+1, time.Now().UnixNano()
		return putTopic(topic)
	})
	return topic, err
}

// UpdateTopic implements cluster.Meta.
func (s *Service) UpdateTopic(ctx context.Context, id uint64, queues uint32, settings *siltv1.TopicSettings) (topic *catalog.Topic, err error) {
	err = s.change(ctx, func(state *catalog.State) ([]*catalog.Change, error) {
		if state.TopicByID(id) == nil {
			return nil, cluster.ErrNoTopic
		}
		topic = proto.CloneOf(state.TopicByID(id))
		if err := cmp.Or(catalog.AddQueues(topic, cmp.Or(queues, topic.GetQueues())), catalog.SetTopicSettings(topic, settings)); err != nil {
			return nil, err
		}
		return putTopic(topic)
	})
	return topic, err
}

// CreateGroup implements cluster.Meta. It works on a full disk too, since consuming is a way to empty one.
func (s *Service) CreateGroup(ctx context.Context, group *catalog.Group) (*catalog.Group, error) {
	err := s.change(ctx, func(state *catalog.State) ([]*catalog.Change, error) {
		if state.TopicByID(group.GetTopicId()) == nil {
			return nil, cluster.ErrNoTopic
		}
		if existing := state.Group(group.GetTopicId(), group.GetName()); existing != nil {
			group = existing
			return nil, refusal.AlreadyExists.Errorf("group %q already exists", group.GetName())
		}
		group.Id, group.Created = state.LastGroupID+1, time.Now().UnixNano()
		if state.LastGroupID == 0 {
			// Receipts carry this id, and one from another store must not ack anything here.
			group.Id += rand.Uint64N(1 << 62)
		}
		return putGroup(state, group)
	})
	return group, err
}

// UpdateGroup implements cluster.Meta.
func (s *Service) UpdateGroup(ctx context.Context, id uint64, settings *siltv1.GroupSettings) (group *catalog.Group, err error) {
	err = s.change(ctx, func(state *catalog.State) ([]*catalog.Change, error) {
		if state.GroupByID(id) == nil {
			return nil, cluster.ErrNoGroup
		}
		group = proto.CloneOf(state.GroupByID(id))
		if err := catalog.SetGroupSettings(group, settings); err != nil {
			return nil, err
		}
		return putGroup(state, group)
	})
	return group, err
}

// Delete implements cluster.Meta.
func (s *Service) Delete(ctx context.Context, entry *clusterv1.Tombstone) error {
	return s.change(ctx, func(state *catalog.State) (changes []*catalog.Change, _ error) {
		if id := entry.GetTopicId(); id != 0 && state.TopicByID(id) == nil {
			return nil, cluster.ErrNoTopic
		}
		if id := entry.GetGroupId(); id != 0 && state.GroupByID(id) == nil {
			return nil, cluster.ErrNoGroup
		}
		// The first change deletes them all, so a crash leaves no orphan. The others tell the watchers.
		for _, tombstone := range state.Doomed(entry) {
			changes = append(changes, &catalog.Change{Change: &clusterv1.CatalogChange_Delete{Delete: tombstone}})
		}
		return changes, nil
	})
}

// Forget implements cluster.Meta.
func (s *Service) Forget(ctx context.Context, tombstones []*clusterv1.Tombstone) error {
	return s.change(ctx, func(*catalog.State) (changes []*catalog.Change, _ error) {
		for _, tombstone := range tombstones {
			changes = append(changes, &catalog.Change{Change: &clusterv1.CatalogChange_Forget{Forget: tombstone}})
		}
		return changes, nil
	})
}

// AddShard records that a shard has a head, so that a bucket without it is known to be damaged.
func (s *Service) AddShard(ctx context.Context, shard uint32) error {
	return s.change(ctx, func(state *catalog.State) ([]*catalog.Change, error) {
		if shard < state.Shards {
			return nil, nil
		}
		return []*catalog.Change{{Change: &clusterv1.CatalogChange_AddShard{AddShard: shard}}}, nil
	})
}
