package journal

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/tiering/buckettest"
)

// scanAll gives the offset of every batch that Scan visits.
func (r *rig) scanAll(within Range, maxBytes int) (offsets []uint64) {
	for within.From < within.To {
		next, err := r.Scan(r.t.Context(), within, maxBytes, func(b batch.Batch) bool {
			offsets = append(offsets, b.Stamp().Offset)
			return true
		})
		require.NoError(r.t, err)
		require.True(r.t, within.From < next && next <= within.To)
		within.From = next
	}
	return offsets
}

func TestScanGivesWholeBatchesInOrder(t *testing.T) {
	inEachTier(t, func(r *rig, rng *rand.Rand) {
		end := r.state.Ends[1].Offset
		for range 100 {
			within := Range{Queue: 1, From: rng.Uint64N(end)}
			within.To = within.From + 1 + rng.Uint64N(end-within.From)
			var want []uint64
			for _, b := range r.sent[1] {
				if b.End() > within.From && b.Stamp().Offset < within.To {
					want = append(want, b.Stamp().Offset)
				}
			}
			require.Equal(t, want, r.scanAll(within, rng.IntN(1<<rng.IntN(18))))

			next, err := r.Scan(t.Context(), within, 1<<20, func(batch.Batch) bool { return false })
			require.NoError(t, err)
			require.Equal(t, append(want, within.To)[1], next, "it stops after the batch that was the last wanted")
		}
	})
}

func TestBytesBeforeIsExactAtTheEndsAndNeverFalls(t *testing.T) {
	inEachTier(t, func(r *rig, _ *rand.Rand) {
		fetched, end := r.Status().ColdReadBytes, r.state.Ends[1]
		var all []uint64
		for offset := range end.Offset + 1 {
			bytes, err := r.BytesBefore(t.Context(), 1, offset)
			require.NoError(t, err)
			all = append(all, bytes)
		}
		require.True(t, slices.IsSorted(all))
		require.Equal(t, []uint64{0, end.Bytes}, []uint64{all[0], all[end.Offset]})
		for _, b := range r.sent[1] {
			require.InDelta(t, b.Stamp().Bytes, all[b.Stamp().Offset], segmentBytes/2)
		}
		require.Equal(t, fetched, r.Status().ColdReadBytes)
		r.requireIntact()
	})
}

const (
	// A batch of this size fills a block.
	blockSize      = 256 << 10
	labelledBlocks = 24
)

// rare are the blocks whose message has the tag "rare".
var rare = []uint64{2, 3, 6, 21}

// withLabels offloads three objects of eight blocks. Each block is one message, with an id and a key made of its offset.
func withLabels(t *testing.T, hotBytes int64) *rig {
	r, noise := newRig(t), rand.NewChaCha8([32]byte{})
	r.segmentBytes, r.hotBytes, r.cacheBytes = 4<<20, hotBytes, 8<<20
	r.open()
	for offset := range uint64(labelledBlocks) {
		attributes := batch.Attributes{Tag: "common", ID: fmt.Sprint("id", offset), Keys: []string{fmt.Sprint("key", offset)}}
		if slices.Contains(rare, offset) {
			attributes.Tag = "rare"
		}
		encoded, err := attributes.Encode(nil)
		require.NoError(t, err)
		body := make([]byte, blockSize)
		_, _ = noise.Read(body)
		var builder batch.Builder
		builder.Add(body, encoded)
		r.commit(Record{Parts: []Part{r.stamp(1, builder.Finish(batch.Origin{Sequence: offset << 8}))}})
		if offset%8 == 7 {
			r.offloadAll()
		}
	}
	return r
}

func labelled(probe Probe) Range { return Range{Queue: 1, To: labelledBlocks, Probe: probe} }

func rareTag() Probe { return Probe{TagHashes: []uint32{batch.TagHash([]byte("rare"))}} }

func (r *rig) blocksFetched() int { return int(r.Status().ColdReadBytes / blockSize) }

func TestScanFetchesOnlyTheBlocksThatMayMatch(t *testing.T) {
	r := withLabels(t, 0)
	for _, c := range []struct {
		probe Probe
		want  []uint64
	}{
		{rareTag(), rare},
		{Probe{ID: "id9"}, []uint64{9}},
		{Probe{ID: r.sent[1][17].Origin().MessageID(0)}, []uint64{17}},
		{Probe{Key: "key23"}, []uint64{23}},
		{Probe{Key: "id9"}, nil},
	} {
		r.moveToEmptyDisk()
		require.Equal(t, c.want, r.scanAll(labelled(c.probe), 1<<20))
		require.Equal(t, len(c.want), r.blocksFetched())
	}
}

func TestReadAfterScanSharesItsRequests(t *testing.T) {
	r := withLabels(t, 0).moveToEmptyDisk()
	within := labelled(rareTag())
	within.Again = true
	require.Equal(t, rare, r.scanAll(within, 1<<20))
	require.Equal(t, 3+3, r.gate.Count(buckettest.GetRange), "one for each sieve, and one for each run of blocks")
	read := func(offset uint64) {
		got, _, err := r.Read(t.Context(), []Range{{Queue: 1, From: offset, To: offset + 1, Horizon: labelledBlocks, Probe: rareTag(), Again: true}}, 1<<20)
		require.NoError(t, err)
		require.True(t, slices.Equal(r.sent[1][offset], got))
	}
	for _, offset := range rare {
		read(offset)
	}
	require.Equal(t, 3+3, r.gate.Count(buckettest.GetRange))

	read(12)
	require.Equal(t, len(rare)+1, r.blocksFetched(), "a message that is asked for comes alone, though the probe rules it out")
}

func TestSievesAreFetchedTogether(t *testing.T) {
	r := withLabels(t, 0).moveToEmptyDisk()
	var asked sync.WaitGroup
	asked.Add(3)
	r.gate.SetHook(func(request buckettest.Request) buckettest.Fault {
		if request.Kind == buckettest.GetRange {
			asked.Done()
			asked.Wait()
		}
		return buckettest.Fault{}
	})
	require.Empty(t, r.scanAll(labelled(Probe{ID: "absent"}), 1<<20))
}

func TestObjectWithADamagedSieveIsReadWhole(t *testing.T) {
	r := withLabels(t, 0)
	extent := r.archive.Manifest().GetFooters()[1].GetExtents()[0]
	r.store.FlipBit(r.keys("segments")[1], 8*int64(extent.GetSievePosition()+extent.GetSieveLength()/2))
	require.Equal(t, []uint64{2, 3, 6, 8, 9, 10, 11, 12, 13, 14, 15, 21}, r.moveToEmptyDisk().scanAll(labelled(rareTag()), 1<<20))
}

func TestColdScanFailsWhileTheBucketIsDown(t *testing.T) {
	r := withLabels(t, 0).moveToEmptyDisk()
	r.gate.Down()
	_, err := r.Scan(t.Context(), labelled(rareTag()), 1<<20, func(batch.Batch) bool { return true })
	require.ErrorIs(t, err, refusal.Unavailable)
	r.gate.Heal()
	require.Equal(t, rare, r.scanAll(labelled(rareTag()), 1<<20))
}

func TestLocalSegmentsAreSiftedOnlyForLookups(t *testing.T) {
	r := withLabels(t, 1<<30)
	require.Len(t, r.scanAll(labelled(rareTag()), 1<<20), labelledBlocks)
	require.Zero(t, r.gate.Count(buckettest.GetRange))
	r.send(1, 1, 10)
	within := labelled(Probe{Key: "key9"})
	within.To++
	require.Equal(t, []uint64{9, labelledBlocks}, r.scanAll(within, 1<<20), "the last is not offloaded, so it has no sieve")
	require.Zero(t, r.blocksFetched())
}

func TestLocalLookupDoesWithoutTheBucket(t *testing.T) {
	for _, fail := range []func(*buckettest.Faulty){(*buckettest.Faulty).Down, (*buckettest.Faulty).Hang} {
		r := withLabels(t, 1<<30)
		fail(r.gate)
		require.Len(t, r.scanAll(labelled(Probe{Key: "key9"}), 1), labelledBlocks)
	}
}
