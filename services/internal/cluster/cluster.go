// Package cluster holds the interfaces through which the frontend, the broker
// and the meta service meet, so that none imports another.
package cluster

import (
	"context"

	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/catalog"
)

// The refusals for an id that named a topic or a group when it was looked up.
var (
	ErrNoTopic = refusal.NotFound.Errorf("the topic has been deleted")
	ErrNoGroup = refusal.NotFound.Errorf("the group has been deleted")
)

// Meta changes the catalog. Each call returns once the change is durable and every watcher has it.
type Meta interface {
	// CreateTopic gives the topic an id. If the name is taken, it returns the topic that has it, and refusal.AlreadyExists.
	CreateTopic(ctx context.Context, topic *catalog.Topic) (*catalog.Topic, error)
	// UpdateTopic replaces the settings that are present and, unless queues is zero, adds queues up to that number.
	UpdateTopic(ctx context.Context, id uint64, queues uint32, settings *siltv1.TopicSettings) (*catalog.Topic, error)
	// CreateGroup is like CreateTopic.
	CreateGroup(ctx context.Context, group *catalog.Group) (*catalog.Group, error)
	UpdateGroup(ctx context.Context, id uint64, settings *siltv1.GroupSettings) (*catalog.Group, error)
	Delete(ctx context.Context, entry *clusterv1.Tombstone) error
	// Forget says that the shards have durably dropped what the tombstones name.
	Forget(ctx context.Context, tombstones []*clusterv1.Tombstone) error
	// Offload returns once the catalog is in the bucket.
	Offload(ctx context.Context) error
}
