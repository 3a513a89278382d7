package journal

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
)

// inEachTier runs a check of queue 1 while it is all local, partly in the bucket, and all there.
func inEachTier(t *testing.T, check func(*rig, *rand.Rand)) {
	r, rng := newRig(t), rand.New(rand.NewPCG(1, 0))
	fill := func() {
		for range 150 {
			r.send(1+rng.Uint64N(4)/3, 1+rng.IntN(5), rng.IntN(1500))
		}
	}
	r.hotBytes = 1 << 30
	r.open()
	fill()
	check(r, rng)
	require.Zero(t, r.Status().ColdReadBytes)
	r.moveToEmptyDisk()
	fill()
	check(r, rng)
	check(r.moveToEmptyDisk(), rng)
	require.Positive(t, r.Status().ColdReadBytes)
}

func TestSearchAgreesWithAScan(t *testing.T) {
	inEachTier(t, func(r *rig, rng *rand.Rand) {
		for range 600 {
			all, end := r.sent[1], r.state.Ends[1]
			from := rng.IntN(len(all))
			some := all[from : from+1+rng.IntN(len(all)-from)]
			time, offset, size := rng.Int64N(end.Time+2), rng.Uint64N(end.Offset+2), rng.Uint64N(end.Bytes+2)
			test := []func(Extent) bool{
				func(e Extent) bool { return e.Time >= time },
				func(e Extent) bool { return e.End > offset },
				func(e Extent) bool { return e.EndBytes > size },
			}[rng.IntN(3)]
			want := slices.IndexFunc(some, func(b batch.Batch) bool {
				return test(Extent{Stamp: b.Stamp(), End: b.End(), EndBytes: b.Stamp().Bytes + uint64(len(b))})
			})
			got, found, err := r.Search(t.Context(), Range{Queue: 1, From: some[0].Stamp().Offset, To: some[len(some)-1].End()}, test)
			require.NoError(t, err)
			if require.Equal(t, want >= 0, found); found {
				require.Equal(t, some[want].Stamp(), got)
			}
		}
	})
}

func TestReadGivesAnyRangeInOrder(t *testing.T) {
	bodiesOf := func(packed []byte) (bodies []string) {
		for len(packed) > 0 {
			b, rest, err := batch.Cut(packed)
			require.NoError(t, err)
			require.NoError(t, b.Verify())
			contents := b.Contents()
			for i := range b.Count() {
				body, _ := contents.At(i)
				bodies = append(bodies, string(body))
			}
			packed = rest
		}
		return bodies
	}
	inEachTier(t, func(r *rig, rng *rand.Rand) {
		all := bodiesOf(slices.Concat(r.sent[1]...))
		for range 300 {
			from := rng.Uint64N(uint64(len(all)))
			to := from + 1 + rng.Uint64N(uint64(len(all))-from)
			packed, count, err := r.Read(t.Context(), []Range{{Queue: 1, From: from, To: to, Horizon: to}}, 1<<rng.IntN(18))
			next := from + count
			require.NoError(t, err)
			require.True(t, from < next && next <= to)
			require.True(t, slices.Equal(all[from:next], bodiesOf(packed)), "offsets %d to %d", from, next)
		}
	})
}
