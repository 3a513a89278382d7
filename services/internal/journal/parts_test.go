package journal

import (
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/pkg/vfs/simfs"
	"github.com/siltmq/silt/tiering/buckettest"
)

const firstSlot = 1 << 63

func TestPowerLossKeepsAllOfARecordOrNone(t *testing.T) {
	r, rng := newRig(t), rand.New(rand.NewPCG(1, 0))
	r.segmentBytes = 4 << 20
	r.open()
	var mu sync.Mutex
	var images []*simfs.FS
	r.disk.SetHook(func(simfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		images = append(images, r.disk.Crash(rng), r.disk.CrashKeepingUnsynced())
		return nil
	})
	// Large parts are written one by one, so a record reaches the disk in several steps.
	const records = 4
	for range records {
		r.commit(Record{Parts: []Part{r.part(1, 1, 40_000), r.part(2, 1, 10), r.part(3, 1, 40_000), r.part(2, 1, 700)}})
	}
	store := r.store.Clone()
	r.abandon()
	seen := map[uint64]bool{}
	for _, disk := range images {
		image := (&rig{t: t, name: r.name, disk: disk, gate: buckettest.NewFaulty(store.Clone())}).open()
		kept := image.state.Ends[1].Offset
		require.Equal(t, []uint64{2 * kept, kept}, []uint64{image.state.Ends[2].Offset, image.state.Ends[3].Offset})
		image.sent = map[uint64][]batch.Batch{1: r.sent[1][:kept], 2: r.sent[2][:2*kept], 3: r.sent[3][:kept]}
		image.requireIntact()
		image.abandon()
		seen[kept] = true
	}
	require.Len(t, seen, records+1)
}

func TestRecordOfVeryManyPartsIsReadInEveryTier(t *testing.T) {
	r, rng := newRig(t), rand.New(rand.NewPCG(1, 0))
	r.hotBytes = 1 << 30
	r.open()
	record := Record{Note: []byte("filed")}
	for range 1 << 16 {
		record.Parts = append(record.Parts, r.part(firstSlot+rng.Uint64N(2000), 1, rng.IntN(150)))
	}
	r.commit(record)
	for queue := range r.sent {
		if queue%97 != 0 {
			delete(r.sent, queue)
		}
	}
	r.requireIntact()
	r.abandon()
	r.open().requireIntact()
	r.offloadAll()
	r.requireIntact()
	require.Zero(t, r.Status().ColdReadBytes)
	r.moveToEmptyDisk().requireIntact()
}

func TestPartsCountTowardsTheSeal(t *testing.T) {
	r := newRig(t)
	r.segmentBytes = 64 << 20
	r.open()
	var record Record
	for range maxSegmentRecords {
		record.Parts = append(record.Parts, r.part(1, 1, 0))
	}
	r.commit(record)
	require.EqualValues(t, 1, r.Tail().Segment())
	r.send(1, 1, 0)
	require.EqualValues(t, 2, r.Tail().Segment())
}

func TestDamageToOnePartLeavesTheOthersReadable(t *testing.T) {
	r := newRig(t).open()
	r.commit(Record{Parts: []Part{r.part(1, 1, 1000), r.part(2, 1, 1000), r.part(3, 1, 1000)}})
	require.NoError(t, r.disk.FlipBit("/j/log/0000000000000001.seg", 8*1600))
	require.ErrorIs(t, r.read(2, r.sent[2][0]), refusal.Damaged)
	delete(r.sent, 2)
	r.requireIntact()
}

func TestRecordTooLongForTheLogIsRefused(t *testing.T) {
	r := newRig(t).open()
	var record Record
	for part := r.part(1, 1, 1<<20); len(record.Parts) < 256; {
		record.Parts = append(record.Parts, part)
	}
	r.Lock()
	_, err := r.Append(record)
	r.Unlock()
	require.ErrorIs(t, err, refusal.TooLarge)
	r.commit(Record{Parts: record.Parts[:1]})
	r.requireIntact()
}

func TestAppendDoesNotAllocate(t *testing.T) {
	r := newRig(t)
	r.segmentBytes = 64 << 20
	b, note := r.open().part(1, 1, 10).Batch, []byte("note")
	r.Lock()
	defer r.Unlock()
	require.Zero(t, testing.AllocsPerRun(10_000, func() {
		if _, err := r.Append(Record{Parts: []Part{{Queue: 1, Batch: b}}, Note: note}); err != nil {
			t.Fatal(err)
		}
	}))
}

// Timer slots are like this: every object has a little of each, and they are discarded one by one.
func TestDiscardsOfSlotsSeldomRewriteIndexObjects(t *testing.T) {
	const slots = 200
	r := newRig(t).open()
	for range 64 {
		var record Record
		for slot := range uint64(slots) {
			record.Parts = append(record.Parts, r.part(firstSlot+slot, 1, 1))
		}
		r.commit(record)
		r.offloadAll()
	}
	indexes := len(r.keys("indexes"))
	require.Equal(t, 3, indexes)
	var requests atomic.Int64
	r.gate.SetHook(func(request buckettest.Request) buckettest.Fault {
		if request.Kind == buckettest.Create && strings.Contains(request.Key, "indexes/") {
			requests.Add(1)
		}
		return buckettest.Fault{}
	})
	for slot := range uint64(slots) {
		require.Len(t, r.keys("segments"), 64)
		r.discard(firstSlot+slot, 64)
		if r.offloadAll(); slot == slots-5 {
			r.moveToEmptyDisk().requireIntact()
		}
	}
	require.Empty(t, append(r.keys("segments"), r.keys("indexes")...))
	require.Less(t, int(requests.Load()), indexes*slots/10)
}

func TestDeferredDiscardsAreBounded(t *testing.T) {
	const slots = 5000
	r := newRig(t).open()
	var filed Record
	for slot := range uint64(slots) {
		filed.Parts = append(filed.Parts, r.part(firstSlot+slot, 1, 1))
	}
	r.commit(filed)
	r.offloadAll()
	witness, most := r.archive.Manifest().GetIndexes()[0].GetWitnesses()[0].GetQueue(), 0
	var discarded Record
	for _, part := range filed.Parts {
		if part.Queue != witness {
			discarded.Discards = append(discarded.Discards, r.discardOf(part.Queue, 1))
		}
		if len(discarded.Discards) == 500 || part.Queue == firstSlot+slots-1 {
			r.commit(discarded)
			r.offloadAll()
			discarded, most = Record{}, max(most, len(r.archive.Manifest().GetDeferred()))
		}
	}
	require.Equal(t, 2000, most)
	r.moveToEmptyDisk().requireIntact()
	r.discard(witness, 1)
	r.offloadAll()
	require.Empty(t, r.keys("segments"))
}
