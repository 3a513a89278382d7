package node_test

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/pkg/vfs/simfs"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/tiering/buckettest"
)

func (s *server) sendRandom(t *testing.T, topic string, queue uint32, size int) {
	body := make([]byte, size)
	rand.Read(body)
	_, err := s.Send(s.ctx, &siltv1.SendRequest{Topic: topic, Queue: &queue, Message: &siltv1.Message{Body: body, OrderKey: "k"}})
	require.NoError(t, err)
}

// chill leaves everything sent so far only in the bucket.
func (s *server) chill(t *testing.T) {
	for range 20 {
		s.sendRandom(t, "padding", 0, 40_000)
	}
	require.NoError(t, s.offload())
	require.Eventually(t, func() bool { return s.status(t).GetLocalBytes() <= 3*segmentBytes }, patience, tick)
}

func (s *server) takeOne(t *testing.T, topic string) string {
	response, err := s.Receive(s.ctx, &siltv1.ReceiveRequest{Topic: topic, Group: "g", Wait: durationpb.New(patience / 2)})
	require.NoError(t, err)
	require.Len(t, response.GetMessages(), 1)
	return response.GetMessages()[0].GetReceipt()
}

func (s *server) reject(t *testing.T, receipt string) {
	_, err := s.Release(s.ctx, &siltv1.ReleaseRequest{Receipts: []string{receipt}, When: &siltv1.ReleaseRequest_DeadLetter{DeadLetter: true}})
	require.NoError(t, err)
}

func TestAColdTopicsScansHoldUpNoHotTopic(t *testing.T) {
	t.Parallel()
	store := buckettest.NewFaulty(buckettest.NewMemory())
	s := start(t, configFor(simfs.New(), store))
	const queues = 512 // taken in order, their scans would outlast the test's patience
	_, err := s.CreateTopic(s.ctx, &siltv1.CreateTopicRequest{Name: "cold", Queues: queues})
	require.NoError(t, err)
	for queue := range uint32(queues) {
		s.sendRandom(t, "cold", queue, 100)
	}
	s.chill(t)
	store.Hang()
	defer store.Heal()
	brief, cancel := context.WithTimeout(s.ctx, 10*tick)
	defer cancel()
	_, err = s.Receive(brief, &siltv1.ReceiveRequest{Topic: "cold", Group: "g"})
	require.Error(t, err)

	s.sendRandom(t, "hot", 0, 100)
	s.takeOne(t, "hot")
}

func TestAnUnreadableDeadLetterHoldsUpNoOtherGroups(t *testing.T) {
	t.Parallel()
	store := buckettest.NewFaulty(buckettest.NewMemory())
	s := start(t, configFor(simfs.New(), store))
	s.sendRandom(t, "cold", 0, 3<<20)
	cold := s.takeOne(t, "cold")
	s.chill(t)
	// This pushes the cold message out of the batches that were kept for delivery.
	for range 8 {
		s.sendRandom(t, "warm", 0, 3<<20)
		_, err := s.Ack(s.ctx, &siltv1.AckRequest{Receipts: []string{s.takeOne(t, "warm")}})
		require.NoError(t, err)
	}
	store.Hang()
	defer store.Heal()
	s.reject(t, cold)
	count := func(topic string) int {
		listed, err := s.ListDeadLetters(s.ctx, &siltv1.ListDeadLettersRequest{Topic: topic, Group: "g"})
		require.NoError(t, err)
		return len(listed.GetMessages())
	}
	for letters := 1; letters <= 10; letters++ { // taking turns with the cold one would outlast the test's patience
		s.sendRandom(t, "hot", 0, 100)
		s.reject(t, s.takeOne(t, "hot"))
		require.Eventually(t, func() bool { return count("hot") == letters }, patience, tick)
	}
	require.Zero(t, count("cold"))
	store.Heal()
	require.Eventually(t, func() bool { return count("cold") == 1 }, patience, tick)
}

func TestAPollerWithAnotherFilterIsRefusedWhileMessagesAreLeased(t *testing.T) {
	t.Parallel()
	s := start(t, configFor(simfs.New(), buckettest.NewMemory()))
	for _, tag := range []string{"A", "B"} {
		_, err := s.Send(s.ctx, &siltv1.SendRequest{Topic: "t", Message: &siltv1.Message{Tag: tag}})
		require.NoError(t, err)
	}
	poll := func(tags string) (*siltv1.ReceiveResponse, error) {
		return s.Receive(s.ctx, &siltv1.ReceiveRequest{Topic: "t", Group: "g", Filter: &siltv1.Filter{Tags: tags}})
	}
	first, err := poll("A")
	require.NoError(t, err)
	_, err = poll("B")
	require.ErrorIs(t, refusal.FromConnect(err), refusal.Conflict)

	_, err = s.Ack(s.ctx, &siltv1.AckRequest{Receipts: []string{first.GetMessages()[0].GetReceipt()}})
	require.NoError(t, err)
	_, err = poll("B")
	require.NoError(t, err)
}

func TestRetentionPassesAnAbsentGroupThatWantsNothing(t *testing.T) {
	t.Parallel()
	s := start(t, configFor(simfs.New(), buckettest.NewMemory()))
	_, err := s.CreateTopic(s.ctx, &siltv1.CreateTopicRequest{Name: "t", Settings: &siltv1.TopicSettings{Retention: durationpb.New(tick)}})
	require.NoError(t, err)
	_, err = s.CreateGroup(s.ctx, &siltv1.CreateGroupRequest{Topic: "t", Name: "g", Settings: &siltv1.GroupSettings{Filter: &siltv1.Filter{Tags: "A"}}})
	require.NoError(t, err)
	for _, tag := range []string{"B", "B", "A", "B"} {
		_, err := s.Send(s.ctx, &siltv1.SendRequest{Topic: "t", Message: &siltv1.Message{Tag: tag}})
		require.NoError(t, err)
	}
	require.Eventually(t, func() bool {
		described, err := s.GetTopic(s.ctx, &siltv1.GetTopicRequest{Name: "t"})
		return err == nil && described.GetTopic().GetQueues()[0].GetStartOffset() == 2
	}, patience, tick)
	s.takeOne(t, "t")
}

func TestShortDelaysStayOutOfTheBucket(t *testing.T) {
	t.Parallel()
	const count, size = 20, 20_000
	var skew, uploads atomic.Int64
	store, began := buckettest.NewFaulty(buckettest.NewMemory()), time.Now()
	store.SetHook(func(request buckettest.Request) buckettest.Fault {
		if request.Kind == buckettest.Create && strings.Contains(request.Key, "/segments/") {
			uploads.Add(1)
		}
		return buckettest.Fault{}
	})
	config := configFor(simfs.New(), store)
	config.HotBytes, config.Wall = 64*segmentBytes, func() time.Time { return began.Add(time.Duration(skew.Load())) }
	s := start(t, config)
	for range count {
		body := make([]byte, size)
		rand.Read(body)
		_, err := s.Send(s.ctx, &siltv1.SendRequest{Topic: "t", Message: &siltv1.Message{Body: body, When: &siltv1.Message_Delay{Delay: durationpb.New(time.Second)}}})
		require.NoError(t, err)
	}
	skew.Store(int64(time.Minute))
	for range count {
		s.takeOne(t, "t")
	}
	require.Eventually(t, func() bool { return s.status(t).GetPendingBytes() == 0 }, patience, tick)
	require.NoError(t, s.offload())
	require.InEpsilon(t, count*size, s.status(t).GetBucketBytes(), 0.1)
	require.EqualValues(t, 1, uploads.Load(), "the messages fire together, and only that copy is uploaded")
}
