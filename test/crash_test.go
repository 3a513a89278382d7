//go:build linux

package test

import (
	"context"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

var seed = flag.Uint64("seed", 1, "chooses the moments of the kills")

func TestKillsLoseNothingAndRepeatNothing(t *testing.T) {
	t.Parallel()
	for _, durability := range []string{"disk", "buffered"} {
		t.Run(durability, func(t *testing.T) {
			t.Parallel()
			s := startServer(t, nil, "--durability", durability, "--segment-bytes", "64KiB", "--hot-bytes", "256KiB")
			s.createGroupWithTopic(loadTopic, loadGroup)
			l := runLoadUnderKills(s)
			s.killAndStart()

			stored := requireLog(s, l)
			t.Logf("seed %d: %d messages, %d of them acked, %d objects", *seed, len(stored), len(l.confirmedAt), s.status().GetBucketObjects())
			require.Positive(t, s.status().GetBucketObjects(), "the kills are meant to hit offload too")

			var unacked []int
			for offset := range stored {
				if _, confirmed := l.confirmedAt[uint64(offset)]; !confirmed {
					unacked = append(unacked, offset)
				}
			}
			returned := s.drain(loadTopic, loadGroup, func(t *testing.T, _ string, record *client.Record) {
				require.Equal(t, stored[record.Offset], string(record.Body))
				require.Zero(t, l.confirmedAt[record.Offset], "offset %d came back after its ack was confirmed", record.Offset)
			})
			require.Equal(t, unacked, returned)
		})
	}
}

func (s *server) createGroupWithTopic(topic, group string) {
	_, err := s.sdk.Admin().CreateTopic(bounded(s.t), &siltv1.CreateTopicRequest{Name: topic})
	require.NoError(s.t, err)
	s.createGroup(&siltv1.CreateGroupRequest{Topic: topic, Name: group})
}

func runLoadUnderKills(s *server) *load {
	kills := 40
	if testing.Short() {
		kills = 5
	}
	l := newLoad()
	ctx, abort := context.WithCancel(s.t.Context())
	workers, ctx := errgroup.WithContext(ctx)
	defer func() {
		abort()
		_ = workers.Wait() // checked below, unless the test has failed already
	}()
	for _, work := range l.rounds() {
		sdk := s.newClient(patience)
		workers.Go(func() error { return l.repeat(ctx, sdk, work) })
	}

	random := rand.New(rand.NewPCG(*seed, 0))
	sleepUpTo := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }
	for range kills {
		sent, acked := l.progress()
		await(s.t, "sends and acks go on", func() bool {
			if ctx.Err() != nil {
				require.NoError(s.t, workers.Wait())
			}
			nowSent, nowAcked := l.progress()
			return nowSent > sent && nowAcked > acked
		})
		sleepUpTo(300 * time.Millisecond)
		s.kill()
		if random.IntN(3) == 0 { // once more, during recovery
			s.launch()
			sleepUpTo(80 * time.Millisecond)
			s.kill()
		}
		s.start()
	}
	l.finishing.Store(true)
	require.NoError(s.t, workers.Wait())
	return l
}

// requireLog requires the topic to hold just what the producers were told, and gives its bodies by offset.
func requireLog(s *server, l *load) (stored []string) {
	for record, err := range s.sdk.Read(bounded(s.t), loadTopic) {
		require.NoError(s.t, err)
		require.EqualValues(s.t, len(stored), record.Offset)
		stored = append(stored, string(record.Body))
	}
	sent, _ := l.progress()
	require.Equal(s.t, sent, len(stored), "messages acknowledged, and messages stored")
	for producer, acknowledged := range l.offsetsOf {
		require.IsIncreasing(s.t, acknowledged, "the order of %s", producer)
		for sequence, offset := range acknowledged {
			require.Less(s.t, offset, uint64(len(stored)))
			require.Equal(s.t, string(loadMessage(producer, sequence).Body), stored[offset], "offset %d", offset)
		}
	}
	for offset, body := range l.delivered {
		require.Less(s.t, offset, uint64(len(stored)), "a message was delivered and then lost")
		require.Equal(s.t, body, stored[offset], "what was delivered as offset %d", offset)
	}
	return stored
}
