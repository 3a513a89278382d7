package shard_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/broker/shard"
	"github.com/siltmq/silt/services/internal/catalog"
	"github.com/siltmq/silt/services/internal/cluster"
)

// newDriverWithGroup has a topic of one queue, and group 1, which gives each message one attempt.
func newDriverWithGroup(t *testing.T) *driver {
	d := newDriver(t)
	d.command(func() {
		d.putTopic(&catalog.Topic{Id: topicID, Queues: 1})
		d.putGroup(&catalog.Group{Id: 1, TopicId: topicID, MaxAttempts: new(uint32(1))})
	})
	return d
}

func (d *driver) joinSession(sequential bool, want uint64) (member *shard.Member) {
	d.command(func() {
		member = d.mustJoin(1, shard.Terms{Lease: time.Hour, Session: true, Sequential: sequential}, want)
	})
	d.sync()
	return member
}

// failGrants releases as failed what a member has been granted.
func (d *driver) failGrants(member *shard.Member) {
	require.NotEmpty(d.t, member.Grants)
	for _, grant := range member.Grants {
		d.command(func() {
			_, err := d.Release([]*siltv1.Range{grant.GetRange()}, cluster.Retry{})
			require.NoError(d.t, err)
		})
	}
	member.Grants = nil
}

func keyed(key string) draft { return draft{name: key, Attributes: batch.Attributes{OrderKey: key}} }

func TestUnackedLimitHoldsBackNewMessagesOnly(t *testing.T) {
	d := newDriverWithGroup(t)
	d.command(func() {
		for range shard.MaxUnacked/batch.MaxMessages + 1 {
			d.mustSend(0, make([]draft, batch.MaxMessages))
		}
	})
	member := d.joinSession(false, 2*shard.MaxUnacked)
	require.Len(t, member.Grants, 1)
	require.EqualValues(t, shard.MaxUnacked, member.Grants[0].GetRange().GetCount())

	d.command(func() { require.NoError(t, d.takeUnless(d.Ack([]*siltv1.Range{{GroupId: 1, Count: 7}}))) })
	require.Len(t, member.Grants, 2)
	require.EqualValues(t, 7, member.Grants[1].GetRange().GetCount())

	d.PruneGrants(member)
	require.EqualValues(t, 7, member.Grants[0].GetRange().GetOffset(), "what was acked meanwhile is not sent")
}

func TestStuckKeyWithAMillionBehindItKeepsTheSnapshotSmall(t *testing.T) {
	const batches, behindPerBatch, othersPerBatch = 100, 10_000, 100
	d := newDriverWithGroup(t)
	d.command(func() { d.mustSend(0, []draft{keyed("stuck")}) })
	d.failGrants(d.joinSession(false, 1))

	var drafts []draft
	for i := range othersPerBatch {
		drafts = append(append(drafts, slices.Repeat([]draft{keyed("stuck")}, behindPerBatch/othersPerBatch)...), keyed(strconv.Itoa(i)))
	}
	for range batches {
		d.command(func() { d.mustSend(0, drafts) })
	}
	others := 0
	d.ackAll(d.joinSession(false, 0), func(stored) { others++ })
	require.Equal(t, batches*othersPerBatch, others)
	require.Less(t, proto.Size(snapshotOf(d.t, d.Shard)), 500)

	d.takeCheckpoint()
	d.restart(true)
	require.EqualValues(t, 1+batches*behindPerBatch, d.describe(1).GetLag())

	d.command(func() { require.NoError(t, d.takeUnless(d.Ack([]*siltv1.Range{{GroupId: 1, Count: 1}}))) })
	var count, last uint64
	d.ackAll(d.joinSession(true, 0), func(m stored) {
		if m.name != "stuck" || m.offset <= last {
			t.Fatalf("%s at offset %d came after offset %d", m.name, m.offset, last)
		}
		count, last = count+1, m.offset
	})
	require.EqualValues(t, batches*behindPerBatch, count)
	require.Zero(t, d.describe(1).GetLag())
}

// Each busy key fills the group's look-ahead before its head fails, with another key's messages in between its own.
func TestBusyKeysThatGetStuckInTurnHoldUpNoOther(t *testing.T) {
	const busyKeys, each = 10, 1 << 14
	d := newDriverWithGroup(t)
	member := d.joinSession(false, 0)
	for i := range busyKeys {
		busy := keyed(strconv.Itoa(i))
		d.command(func() {
			d.mustSend(0, slices.Repeat([]draft{busy, {name: "free"}}, each))
			d.Want(member, 1)
		})
		d.sync()
		d.pass(time.Second)
		d.sync()
		d.failGrants(member)
		free := 0
		d.ackAll(member, func(stored) { free++ })
		require.Equal(t, each, free, "with %d keys stuck", i+1)
		d.command(func() { d.Want(member, 1) })
	}
	require.EqualValues(t, busyKeys, d.describe(1).GetStuck())
}

func TestADecisionThatIsForgottenIsNotGuessed(t *testing.T) {
	d := newDriverWithGroup(t)
	d.command(func() {
		d.ensureHalves()
		_, _, err := d.send(cluster.Send{TopicID: halvesID, Batch: d.pack(batch.Origin{}, make([]draft, batch.MaxMessages))})
		require.NoError(t, err)
	})
	d.sync()
	var odd []*siltv1.Range
	for offset := uint64(1); offset < batch.MaxMessages; offset += 2 {
		odd = append(odd, &siltv1.Range{GroupId: halvesID, Offset: offset, Count: 1})
	}
	for some := range slices.Chunk(odd, 1000) {
		d.command(func() { require.NoError(t, d.decide(some, false)) })
	}
	d.takeCheckpoint()
	d.restart(true)
	d.command(func() {
		require.ErrorContains(t, d.decide(odd[:1], true), "no longer knows")
		require.ErrorContains(t, d.decide(odd[len(odd)-1:], true), "already been rolled back")
	})
	require.Empty(t, d.visible(topicID))
}
