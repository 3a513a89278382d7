package shard

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func spread(list []span[int]) map[uint64]int {
	states := map[uint64]int{}
	for _, r := range list {
		for offset := r.first; offset < r.end; offset++ {
			states[offset] = r.state
		}
	}
	return states
}

func TestSpansAgreeWithAMap(t *testing.T) {
	const offsets = 600
	isOdd := func(state int) bool { return state%2 == 1 }
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		var set spans[int]
		want, most := map[uint64]int{}, 0
		for round := range 1600 {
			first := random.Uint64N(offsets)
			// Short spans fill several leaves, which long ones then empty.
			longest := []uint64{2, 2, 2, 2, 2, 2, 16, 256}[round/100%8]
			r := span[int]{first: first, end: first + 1 + random.Uint64N(longest), state: random.IntN(3)}
			choice, removed := random.IntN(6), map[uint64]int{}
			for offset := r.first; offset < r.end; offset++ {
				if state, present := want[offset]; choice > 1 {
					want[offset] = r.state
				} else if present && (choice == 0 || isOdd(state)) {
					removed[offset] = state
					delete(want, offset)
				}
			}
			switch choice {
			case 0:
				require.Equal(t, removed, spread(set.cut(nil, r.first, r.end, nil)), "seed %d", seed)
			case 1:
				before := span[int]{first: 7, end: 8}
				parts := set.cut([]span[int]{before}, r.first, r.end, isOdd)
				require.Equal(t, before, parts[0])
				require.Equal(t, removed, spread(parts[1:]), "seed %d", seed)
			default:
				set.set(r)
			}

			all := slices.Collect(set.from(0))
			require.True(t, maps.Equal(want, spread(all)), "seed %d, round %d", seed, round)
			require.EqualValues(t, len(want), set.messages())
			require.Equal(t, len(all), set.len())
			most = max(most, len(all))
			var joined, overlapping []span[int]
			probe := random.Uint64N(offsets)
			for _, each := range all {
				if joined = extend(joined, each); each.first < probe+10 && each.end > probe {
					overlapping = append(overlapping, each)
				}
			}
			require.Equal(t, len(joined), len(all), "neighbours in one state are one span")
			require.Equal(t, overlapping, set.overlapping(nil, probe, probe+10))
			found, present := set.at(probe)
			state, wanted := want[probe]
			require.Equal(t, wanted, present)
			require.True(t, !present || found.state == state)
		}
		require.Greater(t, most, 3*leafSpans)
		set.cut(nil, 0, 2*offsets, nil)
		require.Zero(t, set, "an empty set takes no memory")
	}
}

func TestStretchesSurvivePacking(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 200 {
		var list []stretch
		for end := uint64(0); random.IntN(10) > 0; end = list[len(list)-1].end {
			first := end + random.Uint64N(1<<random.IntN(50))
			list = append(list, stretch{first: first, end: first + 1 + random.Uint64N(1<<random.IntN(50))})
		}
		require.Equal(t, list, slices.Collect(unpackStretches(packStretches(list))))
	}
}
