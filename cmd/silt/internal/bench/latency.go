package bench

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const longestLatency = time.Hour

// Latency sums up timed messages, to three digits.
type Latency struct {
	Samples                  int64
	P50, P90, P99, P999, Max time.Duration
}

type histogram struct {
	mutex  sync.Mutex
	counts *hdrhistogram.Histogram
}

func newHistogram() *histogram {
	return &histogram{counts: hdrhistogram.New(1, int64(longestLatency), 3)}
}

func (h *histogram) record(latency time.Duration) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	_ = h.counts.RecordValue(int64(min(latency, longestLatency))) // fails only out of range
}

func (h *histogram) summary() *Latency {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.counts.TotalCount() == 0 {
		return nil
	}
	at := func(percentile float64) time.Duration { return time.Duration(h.counts.ValueAtPercentile(percentile)) }
	return &Latency{Samples: h.counts.TotalCount(), P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: at(100)}
}
