package shard_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	"github.com/siltmq/silt/services/broker/shard"
)

func TestReplayFromAnyCheckpointGivesTheLiveState(t *testing.T) {
	forEachWorkload(t, 16, func(w *workload) {
		for range 4 {
			for range 100 {
				w.step()
			}
			w.sync()
			w.collect()
			w.takeCheckpoint()
			live := w.durableState(w.checkpoints[len(w.checkpoints)-1])
			for _, from := range w.checkpoints {
				require.Equal(w.t, live, w.durableState(from), "from the checkpoint at %d of %d", from.position, len(w.log))
			}
		}
	})
}

// durableState recovers a shard and describes it. Groups are described message by message,
// since a message that has never been delivered means the same with or without a record.
func (d *driver) durableState(from checkpoint) (state []string) {
	s := d.replay(from)
	s.Start(d.clock, true)
	// A check-back's lease ends only once the settings are there.
	s.ConfigureTopic(d.topics[topicID])
	require.NoError(d.t, s.ConfigureGroup(d.groups[halvesID]))
	s.ForgetOldIDs()
	snapshot := snapshotOf(d.t, s)
	for _, g := range snapshot.GetGroups() {
		queues, err := s.Queues(g.GetTopicId())
		require.NoError(d.t, err)
		for i, bounds := range queues {
			state = append(state, d.cursorState(snapshot, g, g.GetNext()[i], bounds)...)
		}
		g.Next = nil
	}
	snapshot.Holds = nil
	return append(state, strings.Split(prototext.Format(snapshot), "\n")...)
}

// cursorState lists a group's unsettled messages in a queue, and takes the acks ahead of closed lines out of the snapshot.
func (d *driver) cursorState(snapshot *clusterv1.ShardSnapshot, g *clusterv1.GroupState, next uint64, bounds shard.Bounds) (state []string) {
	if bounds.Start.Offset == bounds.End.Offset {
		return nil
	}
	number, holds := shard.QueueNumber(bounds.Queue), map[uint64]string{}
	for _, h := range snapshot.GetHolds() {
		if r := h.GetRun(); r.GetGroupId() == g.GetId() && r.GetQueue() == number {
			h = proto.CloneOf(h)
			// The end of a lease is not logged, so replay does not know whether its holder had anything else.
			h.Run, h.Excused = nil, 0
			for offset, text := r.GetOffset(), h.String(); offset < r.GetOffset()+r.GetCount(); offset++ {
				holds[offset] = text
			}
		}
	}
	closedAt, ackedAhead := map[uint64]uint64{}, map[uint64]bool{}
	for _, c := range g.GetCursors() {
		if c.GetQueue() != number {
			continue
		}
		for _, closed := range c.GetClosed() {
			closedAt[closed.GetKeyHash()] = closed.GetOffset()
		}
		for end := uint64(0); len(c.AckedAhead) > 0; c.AckedAhead = c.AckedAhead[2:] {
			for end += c.AckedAhead[0]; c.AckedAhead[1] > 0; c.AckedAhead[1]-- {
				ackedAhead[end] = true
				end++
			}
		}
	}
	for m := range d.store.messages(bounds.Queue, bounds.Start.Offset, bounds.End.Offset) {
		held, isHeld := holds[m.offset]
		behind, isClosed := closedAt[batch.KeyHash([]byte(m.key()))]
		if isHeld || m.offset >= next || isClosed && m.offset >= behind && !ackedAhead[m.offset] {
			state = append(state, fmt.Sprint("group ", g.GetId(), " queue ", number, " offset ", m.offset, " ", held))
		}
	}
	return state
}
