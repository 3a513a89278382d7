package journal

import (
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/siltmq/silt/pkg/batch"
)

const (
	// recentBytes covers how far a group looks ahead, and what it has yet to deliver of that.
	recentBytes = 16 << 20
	// leastRecentBytes bounds the number of batches kept.
	leastRecentBytes = 1 << 10
	recentLife       = 5 * time.Second
)

// recent keeps, in a ring, the latest batches that a scan has said will be read again. Ordered and
// filtered messages leave a batch a few at a time, and each time would cost reading and checking all of it.
type recent struct {
	mu   sync.RWMutex
	ring []byte
	// written counts the bytes that the ring has ever been through.
	written uint64
	// byAge has the oldest first, and byQueue each queue's batches by offset.
	byAge   []kept
	byQueue map[uint64][]batch.Batch
	expiry  *time.Timer
}

type kept struct {
	queue, offset uint64
	// at is what written was before it.
	at uint64
}

// place gives the batch that holds an offset, or where it would be.
func (c *recent) place(queue, offset uint64) (int, bool) {
	batches := c.byQueue[queue]
	i := sort.Search(len(batches), func(i int) bool { return batches[i].End() > offset })
	return i, i < len(batches) && batches[i].Stamp().Offset <= offset
}

func (c *recent) keep(queue uint64, b batch.Batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, has := c.place(queue, b.Stamp().Offset); has || len(b) > recentBytes/4 {
		return
	}
	if c.ring == nil {
		c.ring, c.byQueue, c.expiry = make([]byte, recentBytes), map[uint64][]batch.Batch{}, time.AfterFunc(recentLife, c.release)
	}
	c.expiry.Reset(recentLife)
	size := uint64(max(len(b), leastRecentBytes))
	if room := recentBytes - c.written%recentBytes; room < size {
		c.written += room
	}
	for len(c.byAge) > 0 && c.byAge[0].at+recentBytes < c.written+size {
		c.forgetOldest()
	}
	copied := c.ring[c.written%recentBytes:][:len(b):len(b)]
	copy(copied, b)
	i, _ := c.place(queue, b.Stamp().Offset)
	c.byQueue[queue] = slices.Insert(c.byQueue[queue], i, copied)
	c.byAge, c.written = append(c.byAge, kept{queue: queue, offset: b.Stamp().Offset, at: c.written}), c.written+size
}

func (c *recent) forgetOldest() {
	oldest := c.byAge[0]
	c.byAge = c.byAge[1:]
	batches := c.byQueue[oldest.queue]
	switch i, _ := c.place(oldest.queue, oldest.offset); {
	case len(batches) == 1:
		delete(c.byQueue, oldest.queue)
	case i == 0:
		c.byQueue[oldest.queue] = batches[1:]
	default:
		c.byQueue[oldest.queue] = slices.Delete(batches, i, i+1)
	}
}

// visit gives visit the batch that holds an offset, if it is kept.
func (c *recent) visit(queue, offset uint64, visit func(batch.Batch) bool) (found bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	i, found := c.place(queue, offset)
	if found {
		visit(c.byQueue[queue][i])
	}
	return found
}

func (c *recent) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.expiry != nil {
		c.expiry.Stop()
	}
	c.ring, c.byAge, c.byQueue = nil, nil, nil
}
