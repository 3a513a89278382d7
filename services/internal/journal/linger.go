package journal

import (
	"errors"
	"time"

	"github.com/siltmq/silt/pkg/index"
	"github.com/siltmq/silt/tiering"
)

const (
	// longestLinger is how long offload puts off a checkpoint for messages that are about to be discarded.
	longestLinger = 15 * time.Second
	lingerPause   = 100 * time.Millisecond
)

var errLingering = errors.New("offload is waiting for messages to be discarded")

// lingers reports whether to put off uploading a segment of which much will be discarded within
// seconds, as short delays are. That spares the bucket and the disk a copy that nobody would read.
func (j *Journal) lingers(segment uint64, runs []index.Run, floors tiering.Floors) bool {
	current := j.progress.get()
	waiting := int64(current.saved.GetSegment()-segment+1) * j.config.SegmentBytes
	if j.config.IsFleeting == nil || current.wanted > current.published || waiting > j.config.HotBytes ||
		!j.lingerSince.IsZero() && time.Since(j.lingerSince) > longestLinger {
		return false
	}
	if free, err := j.freeBytes(false); err != nil || free < j.config.ReserveBytes+j.config.HotBytes {
		return false
	}
	j.Lock()
	defer j.Unlock()
	var fleeting, gone int64
	for _, run := range runs {
		last := run.Spans[len(run.Spans)-1]
		if last.End() <= floors[run.Queue] || !j.config.IsFleeting(run.Queue) {
			continue
		}
		size := int64(last.Bytes-run.Spans[0].Bytes) + int64(last.Size)
		if fleeting += size; !j.machine.Has(run.Queue, last.Offset) {
			gone += size
		}
	}
	if fleeting < j.config.SegmentBytes/8 {
		return false
	}
	if j.lingerSince.IsZero() {
		j.lingerSince = time.Now()
	}
	if gone == fleeting && !j.awaitingLull {
		j.awaitLull() // only a checkpoint lets them be left out
	}
	return true
}
