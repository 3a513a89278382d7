// Package memory tunes the garbage collector to a heap that is mostly large, pooled buffers.
package memory

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
)

const (
	leastHeadroom = 24 << 20
	// headroomShare of the live heap is the headroom once that is more.
	headroomShare = 6
	// smallestHeap is the least that the runtime reckons its percentage of.
	smallestHeap = 4 << 20
)

// Pace lets the heap grow by 24 MiB or a sixth between collections, unless GOGC is set.
// The default, doubling, collects a small heap constantly and wastes much on a large one.
func Pace() {
	if os.Getenv("GOGC") == "" {
		adjust([]metrics.Sample{{Name: "/gc/heap/live:bytes"}})
	}
}

func adjust(live []metrics.Sample) {
	metrics.Read(live)
	debug.SetGCPercent(percentFor(live[0].Value.Uint64()))
	// The next collection finds this unreachable, and so adjusts again.
	runtime.AddCleanup(new(*int), adjust, live)
}

// Growing lets the heap double between collections until it is ended. It is for a time when most of what is allocated stays.
func Growing() (end func()) {
	growing.Add(1)
	return func() { growing.Add(-1) }
}

var growing atomic.Int32

func percentFor(live uint64) int {
	if growing.Load() > 0 && live > leastHeadroom {
		return 100
	}
	return int(100 * max(leastHeadroom, live/headroomShare) / max(live, smallestHeap))
}
