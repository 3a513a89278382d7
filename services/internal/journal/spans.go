package journal

import (
	"cmp"
	"slices"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/bufpool"
	"github.com/siltmq/silt/pkg/commitlog"
	"github.com/siltmq/silt/pkg/index"
)

const (
	// Neighbouring spans are read at once, if little lies between them.
	maxReadBytes = 1 << 20
	maxReadGap   = 4 << 10

	// Offload regroups this much of a segment at a time. For spans shorter than
	// scatteredBytes on average, another copy costs less than a read for each.
	regroupBytes   = 8 << 20
	scatteredBytes = 8 << 10
)

// readSpans gives use the bytes of each span until it returns false. It is fastest for spans in the order of the file.
func readSpans(reader *commitlog.Reader, spans []index.Span, use func(i int, data []byte) bool) error {
	var buffer []byte
	defer func() { bufpool.Put(buffer) }()
	for i := 0; i < len(spans); {
		start, end, after := spans[i].Position, spans[i].Position+spans[i].Length, i+1
		for ; after < len(spans) && spans[after].Position-end <= maxReadGap; after++ {
			next := spans[after].Position + spans[after].Length
			if next-start > maxReadBytes {
				break
			}
			end = next
		}
		buffer = bufpool.Grow(buffer[:0], int(end-start))[:end-start]
		if err := reader.ReadAt(buffer, start); err != nil {
			return err
		}
		for ; i < after; i++ {
			if !use(i, buffer[spans[i].Position-start:][:spans[i].Length]) {
				return nil
			}
		}
	}
	return nil
}

// visitSpans reads the batches that spans name, and gives them to visit until it returns false.
func visitSpans(reader *commitlog.Reader, queue uint64, spans []index.Span, visit func(batch.Batch) bool) error {
	var damage error
	err := readSpans(reader, spans, func(i int, data []byte) bool {
		b, whole := batchIn(data, queue, spans[i])
		if !whole {
			damage = reader.DamagedAt(spans[i].Position)
		}
		return whole && visit(b)
	})
	return cmp.Or(err, damage)
}

// regrouper gives the batches of a segment queue by queue, however finely the queues are interleaved in it.
type regrouper struct {
	reader *commitlog.Reader
	add    func(uint64, batch.Batch) error

	// The group in hand is spans, with the queue of each and where it starts among their bytes.
	spans  []index.Span
	queues []uint64
	starts []uint32
	bytes  uint32

	// order holds the position of each span above its index, so that it sorts as numbers.
	order  []uint64
	sorted []index.Span
}

func addRuns(reader *commitlog.Reader, runs []index.Run, add func(uint64, batch.Batch) error) error {
	g := regrouper{reader: reader, add: add}
	for _, run := range runs {
		for _, span := range run.Spans {
			if g.bytes+span.Length > regroupBytes {
				if err := g.flush(); err != nil {
					return err
				}
			}
			g.spans, g.queues, g.starts = append(g.spans, span), append(g.queues, run.Queue), append(g.starts, g.bytes)
			g.bytes += span.Length
		}
	}
	return g.flush()
}

func (g *regrouper) flush() (err error) {
	if int(g.bytes) < scatteredBytes*len(g.spans) && g.queues[0] != g.queues[len(g.queues)-1] {
		err = g.addScattered()
	} else {
		var failure error
		err = readSpans(g.reader, g.spans, func(i int, data []byte) bool {
			failure = g.addSpan(i, data)
			return failure == nil
		})
		err = cmp.Or(err, failure)
	}
	g.spans, g.queues, g.starts, g.bytes = g.spans[:0], g.queues[:0], g.starts[:0], 0
	return err
}

// addScattered reads the group in the order of the file.
func (g *regrouper) addScattered() error {
	g.order, g.sorted = g.order[:0], g.sorted[:0]
	for i, span := range g.spans {
		g.order = append(g.order, uint64(span.Position)<<32|uint64(i))
	}
	slices.Sort(g.order)
	for _, entry := range g.order {
		g.sorted = append(g.sorted, g.spans[uint32(entry)])
	}
	regrouped := bufpool.Get(int(g.bytes))[:g.bytes]
	defer bufpool.Put(regrouped)
	err := readSpans(g.reader, g.sorted, func(i int, data []byte) bool {
		copy(regrouped[g.starts[uint32(g.order[i])]:], data)
		return true
	})
	for i := 0; i < len(g.spans) && err == nil; i++ {
		err = g.addSpan(i, regrouped[g.starts[i]:][:g.spans[i].Length])
	}
	return err
}

func (g *regrouper) addSpan(i int, data []byte) error {
	b, whole := batchIn(data, g.queues[i], g.spans[i])
	if !whole {
		return g.reader.DamagedAt(g.spans[i].Position)
	}
	return g.add(g.queues[i], b)
}
