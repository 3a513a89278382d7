package tiering

import (
	"context"

	"github.com/siltmq/silt/pkg/index"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

const (
	sieveCacheBytes = 8 << 20
	// leastSieveCost bounds the number of sieves kept, and so of requests at once.
	leastSieveCost = 64 << 10
	// A reader has the sieves of this many pages fetched ahead, or of fewer that come to this size.
	sievesAhead     = 16
	sieveBytesAhead = sieveCacheBytes / 4
)

// sieveCache holds the sieves last used. The mutex of its Cache guards it.
type sieveCache struct {
	entries map[sieveKey]*sieveEntry
	used    int
	// uses is the clock by which the least recently used is found.
	uses uint64
}

type sieveKey struct {
	archive   *Archive
	container index.Container
	queue     uint64
	section   index.Section
}

func (k sieveKey) cost() int { return max(int(k.section.Length), leastSieveCost) }

type sieveEntry struct {
	key sieveKey
	// ready is closed once sieve and err are set. A damaged sieve leaves both nil.
	ready chan struct{}
	sieve *clusterv1.Sieve
	err   error

	fetched bool
	lastUse uint64
	// read marks a sieve that a reader has come to.
	read bool
}

func (a *Archive) sieveKeyOf(r Range, page index.Page) (key sieveKey, needed bool) {
	return sieveKey{archive: a, container: page.Container, queue: r.Queue, section: page.Sieve}, page.Sieve.Length > 0 && !r.Probe.wantsAll()
}

// Sift narrows the page that Find gave for r.From to the run of blocks around
// r.From of which either all may hold a message that r.Probe wants, or none does.
func (a *Archive) Sift(ctx context.Context, r Range, page index.Page) (run index.Page, passes bool, err error) {
	key, needed := a.sieveKeyOf(r, page)
	if !needed {
		return page, true, nil
	}
	for {
		entry, isFirst, err := a.cache.sieveFor(key, true)
		if err != nil {
			return page, true, err
		}
		if isFirst {
			a.fetchSievesAfter(r, page)
		}
		select {
		case <-entry.ready:
		case <-ctx.Done():
			return page, true, context.Cause(ctx)
		}
		if entry.key == key {
			run, passes = runAround(page, r.From, entry.sieve, r.Probe)
			return run, passes, entry.err
		}
	}
}

func (a *Archive) fetchSievesAfter(r Range, page index.Page) {
	for pages, bytes := 0, 0; pages < sievesAhead && bytes < sieveBytesAhead && page.End() < r.Horizon; pages++ {
		var found bool
		if page, found = a.Find(r.Queue, page.End()); !found {
			return
		}
		if key, needed := a.sieveKeyOf(r, page); needed {
			_, _, _ = a.cache.sieveFor(key, false) // the reader asks again when it gets there
			bytes += key.cost()
		}
	}
}

// sieveAtHand gives a page's sieve, or nil if r needs none, without waiting for the bucket.
func (a *Archive) sieveAtHand(r Range, page index.Page) (sieve *clusterv1.Sieve, known bool) {
	key, needed := a.sieveKeyOf(r, page)
	if !needed {
		return nil, true
	}
	a.cache.mu.Lock()
	defer a.cache.mu.Unlock()
	if entry := a.cache.sieves.entries[key]; entry != nil && entry.fetched {
		return entry.sieve, true
	}
	return nil, false
}

// sieveFor gives the entry of a key, starting its fetch if need be, and says whether it is being read for the first time.
// If fetches under way take all the room, it gives the entry of one of those, to wait for.
func (c *Cache) sieveFor(key sieveKey, reading bool) (entry *sieveEntry, isFirst bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.ctx.Err(); err != nil {
		return nil, false, err
	}
	s := &c.sieves
	if entry = s.entries[key]; entry == nil {
		for s.used > 0 && s.used+key.cost() > sieveCacheBytes {
			victim := s.leastNeeded()
			if !victim.fetched {
				return victim, false, nil
			}
			s.remove(victim)
		}
		entry = &sieveEntry{key: key, ready: make(chan struct{})}
		s.entries[key], s.used = entry, s.used+key.cost()
		c.fetches.Go(func() { c.fetchSieve(entry) })
	}
	s.uses++
	isFirst = reading && !entry.read
	entry.lastUse, entry.read = s.uses, entry.read || reading
	return entry, isFirst, nil
}

func (c *Cache) fetchSieve(entry *sieveEntry) {
	key, section := entry.key, entry.key.section
	document := make([]byte, section.Length)
	err := key.archive.read(c.ctx, key.archive.store.Prefix+segmentKey(key.container), document, section.Position, int64(section.Position)+int64(section.Length))
	if err == nil {
		entry.sieve = decodeSieve(document, key.queue)
	} else if !IsDamage(err) {
		entry.err = err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry.fetched = true; entry.err != nil {
		c.sieves.remove(entry) // so that the next reader asks the bucket again
	}
	close(entry.ready)
}

// leastNeeded prefers any sieve that has come to one that is on its way.
func (s *sieveCache) leastNeeded() (victim *sieveEntry) {
	for _, entry := range s.entries {
		if victim == nil || entry.fetched && !victim.fetched || entry.fetched == victim.fetched && entry.lastUse < victim.lastUse {
			victim = entry
		}
	}
	return victim
}

func (s *sieveCache) remove(entry *sieveEntry) {
	delete(s.entries, entry.key)
	s.used -= entry.key.cost()
}
