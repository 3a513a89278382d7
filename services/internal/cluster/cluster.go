// Package cluster holds the interfaces through which the frontend, the broker
// and the meta service meet, so that none imports another.
package cluster

import (
	"context"
	"time"

	"github.com/siltmq/silt/pkg/batch"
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
	// UpdateTopic replaces the settings that are present.
	UpdateTopic(ctx context.Context, id uint64, settings *siltv1.TopicSettings) (*catalog.Topic, error)
	// CreateGroup is like CreateTopic.
	CreateGroup(ctx context.Context, group *catalog.Group) (*catalog.Group, error)
	UpdateGroup(ctx context.Context, id uint64, settings *siltv1.GroupSettings) (*catalog.Group, error)
	Delete(ctx context.Context, entry *clusterv1.Tombstone) error
	// Forget says that the shards have durably dropped what the tombstones name.
	Forget(ctx context.Context, tombstones []*clusterv1.Tombstone) error
	// Offload returns once the catalog is in the bucket.
	Offload(ctx context.Context) error
}

// Ticket stands for work that a shard has taken on. Later work has greater tickets.
type Ticket uint64

// Shard stores and delivers the messages of the topics placed on it.
type Shard interface {
	// Append stamps a batch that has passed Admit, and stores it. It keeps no reference to it.
	Append(ctx context.Context, topicID uint64, queue uint32, b batch.Batch) (offset uint64, ticket Ticket, err error)
	// AwaitSend returns once the appends up to a ticket may be answered, as the durability mode says.
	AwaitSend(ctx context.Context, ticket Ticket) error
	// Await returns once the work up to a ticket is durable.
	Await(ctx context.Context, ticket Ticket) error

	// Join adds a member to a group. A session's leases end when it is closed; a poll gets one delivery.
	Join(ctx context.Context, groupID uint64, lease time.Duration, session bool) (Member, error)
	Ack(ranges []*siltv1.Range) (Ticket, error)
	Release(ranges []*siltv1.Range, retry Retry) (lost uint64, ticket Ticket, err error)
	// Extend restarts leases; a length of zero keeps the one they have.
	Extend(ranges []*siltv1.Range, length time.Duration) (lost uint64, ticket Ticket, err error)

	// Queues gives the durable part of each queue, counting every send answered so far.
	// The channel is closed when there is more, or the topic is deleted.
	Queues(ctx context.Context, topicID uint64, watch bool) ([]*siltv1.Queue, <-chan struct{}, error)
	// Read gives at least one message, packed in a buffer from bufpool, and the offset after the last.
	Read(ctx context.Context, request Read) ([]byte, uint64, error)
	// OffsetAt gives the first message stored at or after a time, or the queue's end.
	OffsetAt(ctx context.Context, topicID uint64, queue uint32, at time.Time) (uint64, error)

	// DescribeGroup fills in a group's lag, leases, members and position.
	DescribeGroup(ctx context.Context, groupID uint64, group *siltv1.Group) error
	Status() *siltv1.GetStatusResponse
	Offload(ctx context.Context) error
}

// Retry says when released messages come back.
type Retry struct {
	Delay   time.Duration
	Backoff bool
	// Unseen does not count the attempt.
	Unseen bool
}

// Read asks for the messages of one queue in [From, To), as many as fit in MaxBytes.
type Read struct {
	TopicID  uint64
	Queue    uint32
	From, To uint64
	MaxBytes int
	// Horizon is how far the reader expects to go on.
	Horizon uint64
}

// Member is one consumer of a group.
type Member interface {
	// Credit lets it be given more. Until it is first given bytes, they are not limited.
	Credit(messages, bytes int64)
	// Next waits for messages, until wait is closed or ctx ends, and gives about maxBytes of them packed, in a buffer from bufpool.
	// It returns no lease if wait is closed first. It is for one goroutine.
	Next(ctx context.Context, wait <-chan struct{}, maxBytes int) ([]*siltv1.Lease, []byte, error)
	// Close may be called more than once, and while Next runs.
	Close()
	// Resign is Close, except that what the member still holds goes back unseen.
	Resign()
}
