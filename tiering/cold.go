package tiering

import (
	"context"
	"fmt"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/bufpool"
	"github.com/siltmq/silt/pkg/index"
)

const (
	// chunkBytes is the most that is read at once, decompressed, unless a single block is larger.
	chunkBytes = 1<<20 + 32<<10
	// chunksAhead is the read-ahead of a reader that keeps up with the bucket.
	chunksAhead = 3
)

// blocks are consecutive blocks of one queue in one object.
type blocks struct {
	queue uint64
	index.Page
	// wantedTo is the position to which the reader expects to go on in the object.
	wantedTo int64
}

// chunkAround cuts a page into chunks, the same way every time, and returns the one that holds offset.
func chunkAround(queue uint64, page index.Page, offset, horizon uint64) blocks {
	last, _ := index.Locate(page.Spans, max(horizon, 1)-1)
	furthest := page.Spans[min(last, len(page.Spans)-1)]
	first, size := 0, 0
	for i, span := range page.Spans {
		if size += int(span.Size) + blockHeaderSize; size <= chunkBytes || i == first {
			continue
		}
		if span.Offset > offset {
			page.Spans = page.Spans[:i]
			break
		}
		first, size = i, int(span.Size)+blockHeaderSize
	}
	page.Spans = page.Spans[first:]
	return blocks{queue: queue, Page: page, wantedTo: max(endOf(furthest), endOf(page.Spans[len(page.Spans)-1]))}
}

func endOf(block index.Span) int64 { return int64(block.Position) + int64(block.Length) }

func (b blocks) end() uint64 { return b.Spans[len(b.Spans)-1].End() }

func (b blocks) size() (size int) {
	for _, span := range b.Spans {
		size += int(span.Size) + blockHeaderSize
	}
	return size
}

// Visit gives visit the batches from the one that holds offset on, until it
// returns false or the chunk ends. They are valid only during the call.
// Page is what Find gave for the offset. Messages below horizon may be fetched ahead.
func (a *Archive) Visit(ctx context.Context, queue uint64, page index.Page, offset, horizon uint64, visit func(batch.Batch) bool) error {
	wanted := chunkAround(queue, page, offset, horizon)
	chunk, ahead, err := a.cache.pin(ctx, a, wanted)
	if err != nil {
		return err
	}
	finished := false
	defer func() { a.cache.unpin(chunk, finished) }()
	a.readAhead(wanted, page, ahead, horizon)
	if err := chunk.wait(ctx); err != nil {
		return err
	}
	// The GET is free again, so it can bring the next chunk while this one is sent.
	if _, more := index.Locate(page.Spans, wanted.end()); more && ahead > 0 && wanted.end() < horizon {
		a.cache.prefetch(a, chunkAround(queue, page, wanted.end(), horizon))
	}
	first, _ := index.Locate(wanted.Spans, offset)
	for _, block := range chunk.blocks[first:] {
		if block.err != nil {
			return block.err
		}
		for rest := block.batches; len(rest) > 0; {
			var b batch.Batch
			if b, rest, err = batch.Cut(rest); err != nil {
				return fmt.Errorf("%w: %s", ErrDamaged, err.Error())
			}
			if b.End() > offset && !visit(b) {
				return nil
			}
		}
	}
	finished = true
	return nil
}

// readAhead starts the GETs of the pages that begin within some chunks. Within a page, one GET brings them all.
func (a *Archive) readAhead(after blocks, page index.Page, chunks int, horizon uint64) {
	for ; chunks > 0 && after.end() < horizon; chunks-- {
		_, samePage := index.Locate(page.Spans, after.end())
		if !samePage {
			var found bool
			if page, found = a.Find(after.queue, after.end()); !found {
				return
			}
		}
		if after = chunkAround(after.queue, page, after.end(), horizon); !samePage {
			a.cache.prefetch(a, after)
		}
	}
}

// fetch reads and checks a chunk's blocks. Damage to one block leaves the others readable.
func (a *Archive) fetch(ctx context.Context, wanted blocks) (buffer []byte, decoded []block, err error) {
	key := a.store.Prefix + segmentKey(wanted.Container)
	start := wanted.Spans[0].Position
	length, size := int(endOf(wanted.Spans[len(wanted.Spans)-1])-int64(start)), wanted.size()
	stored := bufpool.Get(length)[:length]
	err = Brief.do(ctx, length, func(ctx context.Context) error {
		return a.cache.downloads.read(ctx, downloadKey{archive: a, key: key, position: int64(start)}, stored, wanted.wantedTo)
	})
	if err != nil {
		bufpool.Put(stored)
		return nil, nil, fmt.Errorf("object %s: %w", key, err)
	}
	a.fetched.Add(uint64(length))

	buffer = stored
	compressed := length < size
	if compressed {
		buffer = bufpool.Get(size)[:size]
		defer bufpool.Put(stored)
	}
	decoded = make([]block, len(wanted.Spans))
	room := buffer
	for i, span := range wanted.Spans {
		batches, err := decodeBlock(stored[span.Position-start:][:span.Length], wanted.queue, span, room[:span.Size])
		if err != nil {
			err = fmt.Errorf("object %s: %w", key, err)
		} else if compressed && &batches[0] != &room[0] {
			batches = room[:copy(room, batches)]
		}
		decoded[i], room = block{batches: batches, err: err}, room[span.Size:]
	}
	return buffer, decoded, nil
}
