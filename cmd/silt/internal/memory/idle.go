package memory

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// A process that allocates less than this between two checks is idle.
	quietBytes = 1 << 20
	// A collection is not worth it until this much has been allocated since the last.
	worthwhileBytes = 4 << 20
	// A larger index is not left resident even while the process is busy.
	busyIndexBytes = 16 << 20
)

// ReturnWhenIdle checks at every interval until ctx ends, and frees memory once after
// each busy spell. Left alone, the runtime keeps a burst's heap for minutes.
func ReturnWhenIdle(ctx context.Context, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var watch watcher
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if metrics.Read(allocated); watch.shouldFree(allocated[0].Value.Uint64()) {
			runtime.GC() // what a sync.Pool holds survives one collection
			debug.FreeOSMemory()
			pageOutIndex(0)
		} else if !watch.quiet {
			pageOutIndex(busyIndexBytes)
		}
	}
}

// watcher follows the running total of allocated bytes. Pooled buffers let a busy
// server allocate little, but every request allocates something.
type watcher struct {
	lastCheck, lastFree uint64
	quiet               bool
}

func (w *watcher) shouldFree(allocated uint64) bool {
	w.quiet = allocated-w.lastCheck < quietBytes
	w.lastCheck = allocated
	if !w.quiet || allocated-w.lastFree < worthwhileBytes {
		return false
	}
	w.lastFree = allocated
	return true
}
