//go:build linux

package test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// instant gives a time after all that has been stored, and before all that will be.
func instant() time.Time {
	time.Sleep(5 * time.Millisecond)
	defer time.Sleep(5 * time.Millisecond)
	return time.Now()
}

func TestOffloadEvictionAndColdReads(t *testing.T) {
	forEachDriver(t, func(t *testing.T, bucket *store) {
		// Enough segments for their footers to be merged into an index object.
		const early, total, hot = 1000, 5000, 128
		s := startServer(t, bucket, smallTiers...)
		s.send("events", 0, early)
		between := instant()
		s.send("events", early, total)
		s.awaitEviction(smallTiersOnDisk)
		await(t, "every body is in the bucket", func() bool { return bucket.segmentBytes(t) >= total*bodyBytes })

		s.requireRead("events", total-hot, total, client.FromOffset(total-hot))
		require.Zero(t, s.status().GetColdReadBytes(), "the newest messages should still be local")

		requireSeeks := func() {
			s.requireRead("events", 2345, 2355, client.FromOffset(2345), client.WithMaxMessages(10))
			require.Positive(t, s.status().GetColdReadBytes())
			require.Less(t, s.status().GetColdReadBytes(), uint64(total*bodyBytes/4), "a short read should fetch little")
			s.requireRead("events", early, total, client.FromTime(between))
			s.requireRead("events", total, total, client.FromTime(time.Now()))
			s.requireRead("events", 0, total)
		}
		requireSeeks()
		s.moveToEmptyDirectory()
		requireSeeks()
	})
}

func TestRetention(t *testing.T) {
	forEachDriver(t, func(t *testing.T, bucket *store) {
		const total, half, capped = 1024, 512, 200
		s := startServer(t, bucket, smallTiers...)
		for _, topic := range []string{"ungrouped", "young", "needed", "capped", "aged"} {
			s.send(topic, 0, total)
		}
		for _, topic := range []string{"needed", "capped", "aged"} {
			s.createGroup(&siltv1.CreateGroupRequest{Topic: topic, Name: "slow"})
		}
		s.drain("young", "quick", requireBody)
		s.drain("needed", "quick", requireBody)
		s.ack("needed", "slow", slices.Concat(offsets(0, half), offsets(half+1, total)))
		s.offload()
		full := bucket.segmentBytes(t)

		brief := durationpb.New(time.Second)
		s.updateTopic("young", &siltv1.TopicSettings{Retention: durationpb.New(time.Hour), MaxAge: durationpb.New(time.Hour)})
		s.updateTopic("ungrouped", &siltv1.TopicSettings{Retention: brief})
		s.updateTopic("needed", &siltv1.TopicSettings{Retention: brief})
		s.updateTopic("capped", &siltv1.TopicSettings{MaxBytes: proto.Uint64(capped * bodyBytes)})
		// Last sent and last changed: once it is empty, retention has had its chance at the others.
		s.updateTopic("aged", &siltv1.TopicSettings{MaxAge: brief})
		await(t, "retention has run", func() bool {
			return s.startOffset("aged") == total && s.startOffset("needed") > 0 && s.startOffset("capped") > 0
		})
		// At each of the five edges of what goes, an object may also hold messages that stay.
		const freed = (half+total-capped-batchMessages+total)*bodyBytes - 5*128*kib
		await(t, "the bucket has lost what was removed", func() bool { return bucket.segmentBytes(t) < full-freed })

		requireKept := func() {
			s.requireRead("ungrouped", 0, total)
			s.requireRead("young", 0, total)
			s.requireRead("needed", half, total)
			s.requireRead("aged", total, total)
			start := s.startOffset("capped")
			require.InDelta(t, total-capped, start, batchMessages)
			require.GreaterOrEqual(t, s.topic("capped").GetBytes(), uint64(capped*bodyBytes))
			s.requireRead("capped", start, total)
			require.Equal(t, total-start, s.lag("capped", "slow"))
			_, err := s.tryRead("needed", 0, client.FromOffset(0))
			require.ErrorIs(t, err, client.ErrOutOfRange)
		}
		requireKept()
		s.moveToEmptyDirectory()
		requireKept()

		require.Equal(t, []int{half}, s.drain("needed", "slow", requireBody))
		await(t, "the last ack lets the rest go", func() bool { return s.startOffset("needed") == total })
		s.send("aged", total, total+1)
	})
}

func TestDeletedTopicLeavesTheBucket(t *testing.T) {
	forEachDriver(t, func(t *testing.T, bucket *store) {
		const doomed, kept = 5000, 256
		s := startServer(t, bucket, smallTiers...)
		s.send("doomed", 0, doomed)
		s.send("kept", 0, kept) // shares an object with the other
		s.offload()
		require.Greater(t, bucket.segmentBytes(t), int64((doomed+kept)*bodyBytes))

		s.deleteTopic("doomed")
		await(t, "the topic's objects are gone", func() bool { return bucket.segmentBytes(t) < 2*kept*bodyBytes })
		s.moveToEmptyDirectory()
		_, err := s.tryRead("doomed", 0)
		require.ErrorIs(t, err, client.ErrNotFound)
		s.requireRead("kept", 0, kept)

		s.deleteTopic("kept")
		s.killAndStart()
		await(t, "no object of messages is left", func() bool { return bucket.segmentBytes(t) == 0 })
		s.send("doomed", 0, 1)
		s.requireRead("doomed", 0, 1)
	})
}

func TestBucketAloneBringsEverythingBack(t *testing.T) {
	forEachDriver(t, func(t *testing.T, bucket *store) {
		const total, seen = 1000, 900
		// No segment ages, so the stop itself has to offload the last one.
		s := startServer(t, bucket, "--segment-bytes", "128KiB")
		_, err := s.sdk.Admin().CreateTopic(bounded(t), &siltv1.CreateTopicRequest{Name: "订单", Queues: 3, Settings: &siltv1.TopicSettings{
			Retention: durationpb.New(36 * time.Hour), MaxAge: durationpb.New(90 * time.Hour), MaxBytes: proto.Uint64(5 * gib),
		}})
		require.NoError(t, err)
		s.createGroup(&siltv1.CreateGroupRequest{Topic: "订单", Name: "结算", Settings: &siltv1.GroupSettings{Lease: durationpb.New(77 * time.Second)}})
		s.cliOutput("send", "订单", "你好", "--tag", "已付", "--key", "单号-1", "--prop", "地区=华东")
		described := s.cliOutput("read", "订单", "--json")
		require.Contains(t, described, "华东")

		s.send("events", 0, total)
		s.createGroup(&siltv1.CreateGroupRequest{Topic: "events", Name: "late", FromLatest: true})
		isHole := func(offset int) bool { return offset%7 == 3 || offset >= seen }
		s.ack("events", "patchy", slices.DeleteFunc(offsets(0, total), isHole))
		before := s.catalog()

		s.moveToEmptyDirectory()
		require.Equal(t, before, s.catalog())
		require.Equal(t, described, s.cliOutput("read", "订单", "--json"))
		s.requireRead("events", 0, total)
		holes := slices.DeleteFunc(offsets(0, total), func(offset int) bool { return !isHole(offset) })
		require.Equal(t, holes, s.drain("events", "patchy", requireBody))
		s.send("events", total, total+1)
		require.Equal(t, []int{total}, s.drain("events", "late", requireBody))
	})
}

// catalog describes the topics and groups, but for what depends on who is connected.
func (s *server) catalog() string {
	topics, err := s.sdk.Admin().ListTopics(bounded(s.t), &siltv1.ListTopicsRequest{})
	require.NoError(s.t, err)
	require.NotEmpty(s.t, topics.GetTopics())
	groups, err := s.sdk.Admin().ListGroups(bounded(s.t), &siltv1.ListGroupsRequest{})
	require.NoError(s.t, err)
	require.NotEmpty(s.t, groups.GetGroups())
	for _, group := range groups.GetGroups() {
		group.Leased, group.Members = 0, 0
	}
	return prototext.Format(topics) + prototext.Format(groups)
}
