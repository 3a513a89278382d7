package tiering

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/siltmq/silt/pkg/bufpool"
	"github.com/siltmq/silt/pkg/index"
)

const (
	// chunkLife is how long a chunk that nobody uses stays.
	chunkLife = 10 * time.Second
	// keepingUp is how soon after its request a chunk must be wanted for its reader to get more read-ahead.
	keepingUp = 2 * time.Second
	// leastChunkCost bounds the number of chunks, and so of requests at once.
	leastChunkCost = 64 << 10
)

// Cache holds chunks fetched from the bucket, for all the journals of a process, within a fixed size.
// Readers wait for room; read-ahead takes only room that no reader needs.
type Cache struct {
	capacity  int
	ctx       context.Context
	stop      context.CancelFunc
	fetches   sync.WaitGroup
	downloads downloads

	mu     sync.Mutex
	chunks map[chunkKey]*chunk
	used   int
	sieves sieveCache
	// roomMade is closed and replaced when a chunk is unpinned.
	roomMade chan struct{}
	expiry   *time.Timer
}

type chunkKey struct {
	archive            *Archive
	container          index.Container
	queue, offset, end uint64
}

type chunk struct {
	key  chunkKey
	cost int

	// ready is closed once buffer, blocks and err are set.
	ready  chan struct{}
	buffer []byte
	blocks []block
	err    error

	// The cache's mutex guards the rest. A fetch holds a pin of its own.
	pins    int
	lastUse time.Time
	// unread marks a chunk fetched ahead that no reader has come to; finished, one read to its end.
	unread, finished bool
}

type block struct {
	batches []byte
	err     error
}

func (c *chunk) wait(ctx context.Context) error {
	select {
	case <-c.ready:
		return c.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// NewCache makes a cache of capacity bytes.
func NewCache(capacity int) *Cache {
	ctx, stop := context.WithCancel(context.Background())
	return &Cache{
		capacity: capacity, ctx: ctx, stop: stop, chunks: map[chunkKey]*chunk{}, roomMade: make(chan struct{}),
		downloads: downloads{parked: map[downloadKey]*download{}},
		sieves:    sieveCache{entries: map[sieveKey]*sieveEntry{}},
	}
}

// Close ends the fetches under way.
func (c *Cache) Close() {
	c.mu.Lock()
	c.stop()
	if c.expiry != nil {
		c.expiry.Stop()
	}
	c.mu.Unlock()
	c.fetches.Wait()
	c.downloads.closeAll()
}

func keyOf(archive *Archive, wanted blocks) chunkKey {
	return chunkKey{archive: archive, container: wanted.Container, queue: wanted.queue, offset: wanted.Spans[0].Offset, end: wanted.End()}
}

// pin gives a chunk, which may still be on its way, and how many chunks after it to fetch ahead.
func (c *Cache) pin(ctx context.Context, archive *Archive, wanted blocks) (found *chunk, ahead int, err error) {
	for {
		c.mu.Lock()
		if err := c.ctx.Err(); err != nil {
			c.mu.Unlock()
			return nil, 0, err
		}
		if found = c.chunks[keyOf(archive, wanted)]; found == nil {
			found, ahead = c.admit(archive, wanted, func(*chunk) bool { return true }), 1
		} else if found.unread {
			if ahead = 1; time.Since(found.lastUse) < keepingUp {
				ahead = chunksAhead
			}
		}
		if found != nil {
			found.pins++
			found.unread = false
			c.mu.Unlock()
			return found, ahead, nil
		}
		roomMade := c.roomMade
		c.mu.Unlock()
		select {
		case <-roomMade:
		case <-ctx.Done():
			return nil, 0, context.Cause(ctx)
		}
	}
}

func (c *Cache) prefetch(archive *Archive, wanted blocks) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil && c.chunks[keyOf(archive, wanted)] == nil {
		c.admit(archive, wanted, func(victim *chunk) bool { return victim.finished || time.Since(victim.lastUse) > keepingUp })
	}
}

// admit starts to fetch a chunk, if evicting what mayEvict allows makes room for it.
func (c *Cache) admit(archive *Archive, wanted blocks, mayEvict func(*chunk) bool) *chunk {
	cost := max(wanted.size(), leastChunkCost)
	// Taking over a buffer just finished with keeps a replay within the processor's cache.
	if victim := c.leastNeeded(); victim != nil && victim.finished {
		c.evict(victim)
	}
	for c.used > 0 && c.used+cost > c.capacity {
		victim := c.leastNeeded()
		if victim == nil || !mayEvict(victim) {
			return nil
		}
		c.evict(victim)
	}
	added := &chunk{key: keyOf(archive, wanted), cost: cost, ready: make(chan struct{}), pins: 1, lastUse: time.Now(), unread: true}
	c.chunks[added.key] = added
	c.used += cost
	if c.expiry == nil {
		c.expiry = time.AfterFunc(chunkLife, c.expire)
	}
	c.fetches.Go(func() {
		added.buffer, added.blocks, added.err = archive.fetch(c.ctx, wanted)
		c.mu.Lock()
		defer c.mu.Unlock()
		// A failure is not kept, so that the next reader asks the bucket again.
		if added.err != nil || slices.ContainsFunc(added.blocks, func(b block) bool { return b.err != nil }) {
			delete(c.chunks, added.key)
		}
		close(added.ready)
		c.release(added)
	})
	return added
}

func (c *Cache) leastNeeded() (victim *chunk) {
	for _, candidate := range c.chunks {
		switch {
		case candidate.pins > 0:
		case victim == nil, candidate.finished && !victim.finished,
			candidate.finished == victim.finished && candidate.lastUse.Before(victim.lastUse):
			victim = candidate
		}
	}
	return victim
}

func (c *Cache) unpin(used *chunk, finished bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	used.lastUse, used.finished = time.Now(), finished
	c.release(used)
}

func (c *Cache) release(used *chunk) {
	if used.pins--; used.pins > 0 {
		return
	}
	if c.chunks[used.key] != used {
		c.free(used)
	}
	close(c.roomMade)
	c.roomMade = make(chan struct{})
}

func (c *Cache) evict(victim *chunk) {
	delete(c.chunks, victim.key)
	c.free(victim)
}

func (c *Cache) free(victim *chunk) {
	c.used -= victim.cost
	bufpool.Put(victim.buffer)
}

func (c *Cache) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, candidate := range c.chunks {
		if candidate.pins == 0 && time.Since(candidate.lastUse) >= chunkLife {
			c.evict(candidate)
		}
	}
	if c.used == 0 || c.ctx.Err() != nil {
		c.expiry = nil
	} else {
		c.expiry.Reset(chunkLife / 4)
	}
}
