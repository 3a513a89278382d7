package shard

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPileGivesTheLowestRank(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	items, want := make([]rank, 100), map[*rank]int64{}
	var p pile[*rank]
	for range 20_000 {
		if item := &items[random.IntN(len(items))]; random.IntN(3) == 0 {
			p.remove(item)
			delete(want, item)
		} else {
			want[item] = random.Int64N(1000)
			p.set(item, want[item])
		}
		lowest := int64(never)
		for _, at := range want {
			lowest = min(lowest, at)
		}
		require.Len(t, p, len(want))
		if require.Equal(t, lowest, p.lowest()); len(want) > 0 {
			require.Equal(t, lowest, want[p.top()])
		}
	}
}
