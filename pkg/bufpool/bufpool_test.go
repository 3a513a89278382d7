package bufpool_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/bufpool"
)

func TestGetIsEmptyAndLargeEnoughWhateverWasPut(t *testing.T) {
	bufpool.Put(nil)
	for shift := range 25 {
		for _, size := range []int{1<<shift - 1, 1 << shift, 1<<shift + 1} {
			bufpool.Put(make([]byte, max(size-1, 0)))
			buffer := bufpool.Get(size)
			require.Empty(t, buffer)
			require.GreaterOrEqual(t, cap(buffer), size)
		}
	}
}

func TestBuffersAreRecycled(t *testing.T) {
	// A sync.Pool may drop any one buffer.
	for range 100 {
		buffer := append(bufpool.Get(5000), 1)
		bufpool.Put(buffer)
		if &bufpool.Get(5000)[:1][0] == &buffer[0] {
			return
		}
	}
	t.Fatal("no buffer ever came back")
}

func TestGrowKeepsContentAndMovesOnlyIfItMust(t *testing.T) {
	buffer := append(bufpool.Get(10), "kept"...)
	room := cap(buffer) - len(buffer)
	require.Same(t, &buffer[0], &bufpool.Grow(buffer, room)[0])
	grown := bufpool.Grow(buffer, room+1)
	require.Equal(t, "kept", string(grown))
	require.Greater(t, cap(grown)-len(grown), room)
}

func TestGrowingPastTheLargestClassStillLeavesRoom(t *testing.T) {
	grown := bufpool.Grow(make([]byte, 16<<20), 1)
	require.GreaterOrEqual(t, cap(grown), 20<<20)
}
