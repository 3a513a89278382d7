package node_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/node"
	"github.com/siltmq/silt/tiering/buckettest"
)

const diskBytes = 48 * segmentBytes

func (w *world) smallDisk() node.Config {
	w.disk.SetCapacity(diskBytes)
	config := w.config()
	config.ReserveBytes = 12 * segmentBytes
	return config
}

// sendUntilFull returns the bytes that were taken.
func (w *world) sendUntilFull(t *testing.T, s *server) (sent int) {
	for body := randomBody(rngFor(0), 20_000); ; sent += len(body) {
		if err := w.ledger.send(s, "orders", body); err != nil {
			require.Equal(t, connect.CodeResourceExhausted, connect.CodeOf(err), err)
			return sent
		}
		require.Less(t, sent, diskBytes)
		time.Sleep(time.Millisecond) // the reading of the free space may be some milliseconds old, and this reserve is tiny
	}
}

func (w *world) awaitRoom(t *testing.T, s *server) {
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.NoError(t, w.ledger.send(s, "orders", []byte("again"))) }, patience, tick)
}

func always() bool { return true }

func TestBucketOutageFillsTheDiskAndThenCatchesUp(t *testing.T) {
	for name, fail := range map[string]func(*buckettest.Faulty){
		"down": (*buckettest.Faulty).Down,
		"hung": (*buckettest.Faulty).Hang,
		"writes land unanswered": func(gate *buckettest.Faulty) {
			gate.SetHook(func(buckettest.Request) buckettest.Fault {
				return buckettest.Fault{Err: buckettest.ErrInjected, Lands: true}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld()
			config := w.smallDisk()
			s := start(t, config)
			require.NoError(t, w.ledger.send(s, "doomed", []byte("soon deleted")))
			fail(w.gate)
			require.Greater(t, w.sendUntilFull(t, s), 5*int(config.HotBytes))
			require.Greater(t, s.status(t).GetPendingBytes(), uint64(config.HotBytes))

			require.NoError(t, w.ledger.consume(s, "orders", patience, always))
			require.NoError(t, w.ledger.deleteTopic(s, "doomed"))
			require.NoError(t, w.ledger.readBack(s))

			w.gate.Heal()
			w.awaitRoom(t, s)
			require.NoError(t, s.offload())
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				assert.LessOrEqual(c, s.status(t).GetLocalBytes(), uint64(config.HotBytes))
			}, patience, tick)
			s.stopTidily(t, w.store)
			w.loseDisk()
			w.recovers(t)
		})
	}
}

func TestDiskFilledByOthersRefusesSendsAndLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld()
	s := start(t, w.smallDisk())
	w.fill(t, s, 2)
	require.NoError(t, w.ledger.send(s, "orders", []byte("first")))
	w.disk.SetCapacity(w.disk.Used())
	w.sendUntilFull(t, s)
	require.NoError(t, w.ledger.consume(s, "noise", patience, always))
	require.NoError(t, w.ledger.deleteTopic(s, "text"))
	require.NoError(t, w.ledger.readBack(s))
	w.disk.SetCapacity(diskBytes)
	w.awaitRoom(t, s)
	s.stopTidily(t, w.store)
	w.loseDisk()
	w.recovers(t)
}

func TestStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	w := newWorld()
	s := start(t, w.config())
	w.fill(t, s, 2)
	require.NoError(t, w.ledger.send(s, "orders", []byte("not in the bucket")))
	killed := w.killed()
	require.NoError(t, s.stop())
	for state, w := range map[string]*world{"killed": killed, "stopped": w} {
		for _, free := range []int64{0, 1000, 40_000, 100_000, 200_000} {
			t.Run(fmt.Sprint(state, " with ", free), func(t *testing.T) {
				w := w.killed()
				w.disk.SetCapacity(w.disk.Used() + free)
				if s, err := tryStart(t, w.config()); err == nil {
					require.NoError(t, w.ledger.readBack(s))
					require.NoError(t, w.ledger.consume(s, "noise", patience, always))
					require.Zero(t, w.sendUntilFull(t, s))
					s.abandon()
				} else {
					require.ErrorContains(t, err, "no space left")
					// The catalog may take a segment and its spare before the shard gets its own.
					require.True(t, state == "stopped" && free < 3*segmentBytes, "there is room enough: %v", err)
				}
				w.disk.SetCapacity(1 << 30)
				w.recovers(t)
			})
		}
	}
}

func TestStartAfterACrashNeedsNoBucket(t *testing.T) {
	t.Parallel()
	for _, fail := range []func(*buckettest.Faulty){(*buckettest.Faulty).Down, (*buckettest.Faulty).Hang} {
		w := newWorld()
		require.NoError(t, w.ledger.send(start(t, w.config()), "orders", []byte("first")))
		w = w.crashed(nil)
		fail(w.gate)
		s := start(t, w.config())
		w.ledger.audit(t, s)
		w.gate.Heal()
		s.stopTidily(t, w.store)
		w.loseDisk()
		require.NoError(t, w.ledger.readBack(start(t, w.config())))
	}
}

func TestStopWithTheBucketDownSaysSo(t *testing.T) {
	t.Parallel()
	w := newWorld()
	s := start(t, w.config())
	require.NoError(t, w.ledger.send(s, "orders", []byte("first")))
	w.gate.Down()
	require.ErrorContains(t, s.stop(), "needs this data directory")
	w.gate.Heal()
	w.recovers(t)
}

func TestIdleNodeMakesNoRequests(t *testing.T) {
	t.Parallel()
	w := newWorld()
	config := w.config()
	config.SegmentAge = 50 * time.Millisecond
	s := start(t, config)
	require.NoError(t, w.ledger.send(s, "orders", []byte("first")))
	messages, err := w.ledger.receive(s, "orders", time.Hour, patience)
	require.NoError(t, err)
	_, err = s.Ack(s.ctx, &siltv1.AckRequest{Receipts: []string{messages[0].GetReceipt()}})
	require.NoError(t, err)
	stream, err := s.ReceiveStream(s.ctx)
	require.NoError(t, err)
	require.NoError(t, stream.Send(&siltv1.ReceiveStreamRequest{Subscription: &siltv1.Subscription{Topic: "orders", Group: group}, CreditMessages: 10}))
	_, err = stream.Receive()
	require.NoError(t, err)
	require.NoError(t, s.offload())

	before := w.gate.Count()
	for range 5 {
		messages, err := w.ledger.receive(s, "orders", time.Hour, 10*config.SegmentAge)
		require.NoError(t, err)
		require.Empty(t, messages)
	}
	require.Equal(t, before, w.gate.Count())
	require.NoError(t, stream.CloseRequest())
	require.NoError(t, stream.CloseResponse())
}

func TestObjectsGoOnceEveryTopicInThemHas(t *testing.T) {
	t.Parallel()
	w := newWorld()
	s := start(t, w.config())
	w.fill(t, s, 40)
	require.NoError(t, w.ledger.deleteTopic(s, "text"))
	require.NoError(t, s.offload())
	require.EqualValues(t, 40, s.status(t).GetBucketObjects())
	require.NoError(t, w.ledger.readBack(s))

	_, err := s.UpdateTopic(s.ctx, &siltv1.UpdateTopicRequest{Name: "noise", Settings: &siltv1.TopicSettings{Retention: durationpb.New(time.Second)}})
	require.NoError(t, err)
	require.NoError(t, w.ledger.consume(s, "noise", patience, always))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.NoError(c, s.offload())
		assert.Zero(c, s.status(t).GetBucketObjects())
	}, patience, 10*tick)
	s.stopTidily(t, w.store)
	require.NotRegexp(t, "segments/|indexes/", strings.Join(w.store.Keys(), " "))
}
