package memory

import (
	"context"
	"runtime"
	"runtime/metrics"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFreesOnceAfterEachBusySpell(t *testing.T) {
	var (
		watch watcher
		total uint64
		freed []bool
	)
	for _, allocated := range []uint64{100, 50 << 20, 50 << 20, 100, 100, 100, 8 << 20, 0} {
		total += allocated
		freed = append(freed, watch.shouldFree(total))
	}
	assert.Equal(t, []bool{false, false, false, true, false, false, false, true}, freed)
}

func TestPooledMemoryGoesBack(t *testing.T) {
	const burst = 64 << 20
	var pool sync.Pool
	for range 8 {
		pool.Put(new([burst / 8]byte))
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { ReturnWhenIdle(ctx, 10*time.Millisecond) })
	defer running.Wait()
	defer cancel()

	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}}
	require.Eventually(t, func() bool {
		metrics.Read(heap)
		return heap[0].Value.Uint64()+heap[1].Value.Uint64() < burst/8
	}, time.Minute, 10*time.Millisecond)
	runtime.KeepAlive(&pool)
}
