package shard_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	"github.com/siltmq/silt/services/broker/shard"
)

const topicID = 1

// record is one entry of the driver's log.
type record struct {
	queue uint64
	batch batch.Batch
	note  *clusterv1.ShardNote
}

// driver does for a shard what the broker does, with a log in memory and a clock that only the test moves.
type driver struct {
	t *testing.T
	*shard.Shard
	clock shard.Clock
	// The log starts after the checkpoint. Positions count records from the very first.
	checkpoint    []byte
	log           []record
	tail, durable uint64
	batches       map[uint64][]batch.Batch
}

func newDriver(t *testing.T) *driver {
	d := &driver{t: t, clock: shard.Clock{Wall: int64(1000 * time.Hour)}, batches: map[uint64][]batch.Batch{}}
	d.restart(false)
	return d
}

func (d *driver) append(r record) {
	d.log = append(d.log, r)
	d.tail++
}

// command runs change between Advance and Finish.
func (d *driver) command(change func()) {
	d.Advance(d.clock, d.durable)
	change()
	if holds := d.Finish().Holds; len(holds) > 0 {
		d.append(record{note: proto.CloneOf(&clusterv1.ShardNote{Holds: holds})})
	}
}

func (d *driver) take(step shard.Step) {
	if step.Note != nil {
		d.append(record{note: step.Note})
		require.NoError(d.t, d.ApplyNote(step.Note))
	}
}

func (d *driver) send(queue uint32, count int, origin batch.Origin) (offset uint64, repeated bool, err error) {
	var builder batch.Builder
	for range count {
		builder.Add(make([]byte, 96), nil)
	}
	b, id := builder.Finish(origin), shard.QueueID(topicID, queue)
	if offset, repeated, err = d.Place(id, b); err == nil && !repeated {
		d.append(record{queue: id, batch: b})
		d.batches[id] = append(d.batches[id], b)
		require.NoError(d.t, d.ApplyBatch(id, b, d.tail))
	}
	return offset, repeated, err
}

func (d *driver) sync() {
	d.durable = d.tail
	d.command(func() {})
}

func (d *driver) pass(duration time.Duration) {
	d.clock.Wall += int64(duration)
	d.clock.Steady += int64(duration)
}

func (d *driver) takeCheckpoint() {
	d.sync()
	var err error
	d.checkpoint, err = proto.Marshal(d.Snapshot())
	require.NoError(d.t, err)
	d.log, d.durable = nil, d.tail
}

// restart recovers from the checkpoint and the log, of which a crash loses what is not durable.
func (d *driver) restart(crashed bool) {
	if crashed {
		d.log, d.tail = d.log[:len(d.log)-int(d.tail-d.durable)], d.durable
	}
	var snapshot clusterv1.ShardSnapshot
	require.NoError(d.t, proto.Unmarshal(d.checkpoint, &snapshot))
	var err error
	d.Shard, err = shard.Restore(&snapshot)
	require.NoError(d.t, err)
	for _, r := range d.log {
		if r.note != nil {
			require.NoError(d.t, d.ApplyNote(r.note))
		} else {
			require.NoError(d.t, d.ApplyBatch(r.queue, r.batch, 0))
		}
	}
	d.durable, d.clock.Steady = d.tail, 0
	d.Start(d.clock, crashed)
}

// firstKept does by a walk what the journal does by a search.
func (d *driver) firstKept(cut shard.Cut) batch.Stamp {
	for _, b := range d.batches[cut.Queue] {
		stamp := b.Stamp()
		if stamp.Offset >= cut.Start.Offset && stamp.Offset < cut.End.Offset && cut.Keeps(stamp.Time, b.End(), stamp.Bytes+uint64(len(b))) {
			return stamp
		}
	}
	return cut.End
}
