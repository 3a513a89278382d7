package index

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
)

func TestShelvesFindWhatTheyHaveAndNothingElse(t *testing.T) {
	const segments, queues, removed = 12, 40, 5
	db, rng := open(t, ""), rand.New(rand.NewPCG(1, 0))
	defer db.Close()
	shelves := db.Shelves("a")
	// holders gives, for each queue, the segment of every offset. The higher a queue, the fewer segments it is in.
	var holders [queues][]uint64
	var all []uint64
	for segment := range uint64(segments) {
		var runs []Run
		for queue := range holders {
			if rng.IntN(queues) < queue {
				continue
			}
			run := Run{Queue: uint64(queue) << 58}
			for range 1 + rng.IntN([]int{4, 4, 4, 3 * pageSpans}[queue%4]) {
				run.Spans = append(run.Spans, Span{Stamp: batch.Stamp{Offset: uint64(len(holders[queue])), Time: rng.Int64()}, Count: 1})
				holders[queue] = append(holders[queue], segment)
			}
			runs = append(runs, run)
		}
		require.NoError(t, shelves.Add(segment, runs))
		got, _ := shelves.Runs(segment)
		require.Equal(t, runs, got)
		all = append(all, segment)
	}
	require.NoError(t, shelves.Remove(removed))
	require.Equal(t, slices.Delete(slices.Clone(all), removed, removed+1), shelves.Segments())
	require.Empty(t, db.Shelves("b").Segments())
	for queue, holder := range holders {
		for offset := 0; offset <= len(holder); offset += 1 + rng.IntN(1+(len(holder)-offset)/20) {
			page, found := shelves.Find(all, uint64(queue)<<58, uint64(offset))
			require.Equal(t, offset < len(holder) && holder[offset] != removed, found, "queue %d, offset %d", queue, offset)
			if found {
				require.Equal(t, holder[offset], page.Container.Segment)
				_, found = Locate(page.Spans, uint64(offset))
				require.True(t, found)
			}
		}
	}
}

func TestRunsAreGivenOnlyWhole(t *testing.T) {
	db := open(t, "")
	defer db.Close()
	shelves, runs, part := db.Shelves("a"), runsOf(0, 1000, 3), runsOf(0, 1000, 2)
	require.NoError(t, shelves.AddPart(0, part))
	_, found := shelves.Find([]uint64{0}, 999, 2)
	require.True(t, found)
	_, found = shelves.Runs(0)
	require.False(t, found || shelves.Has(0))

	require.NoError(t, shelves.Add(0, runs))
	require.NoError(t, shelves.AddPart(0, part))
	got, _ := shelves.Runs(0)
	require.Equal(t, runs, got)

	keys := shelves.keysUnder(shelves.key(kindShelf))
	require.Less(t, len(keys), 20)
	require.NoError(t, shelves.remove(keys[1:2]))
	_, found = shelves.Runs(0)
	require.False(t, found, "a shelf is missing")
}

func FuzzEachPage(f *testing.F) {
	f.Add((&Shelves{}).pack(0, runsOf(0, 3, 2))[0].Value)
	f.Fuzz(func(t *testing.T, shelf []byte) {
		total := 0
		_ = eachPage(shelf, func(_ uint64, encoded []byte) error {
			require.NotEmpty(t, encoded)
			total += 9 + len(encoded)
			return nil
		})
		require.LessOrEqual(t, total, len(shelf))
	})
}
