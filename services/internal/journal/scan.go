package journal

import (
	"context"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/index"
)

// Scan gives visit whole batches in order, from the one that holds r.From, for about maxBytes or until
// it returns false, leaving out blocks that r.Probe rules out. They are valid only during the call.
// Next is the offset after the last batch visited or left out: at most r.To, and past r.From unless it fails.
func (j *Journal) Scan(ctx context.Context, r Range, maxBytes int, visit func(batch.Batch) bool) (next uint64, err error) {
	start, more := r.From, r.From < r.To
	r.Horizon = max(r.Horizon, r.To)
	for more {
		before := r.From
		err = j.visit(ctx, r, maxBytes, func(b batch.Batch) bool {
			r.From, maxBytes = min(b.End(), r.To), maxBytes-len(b)
			more = visit(b) && r.From < r.To && maxBytes > 0
			return more
		})
		if err != nil || r.From == before {
			break
		}
	}
	if more && r.From == start {
		return start, j.readFailure(ctx, r, err)
	}
	return r.From, nil
}

// BytesBefore gives the length of a queue's batches before an offset, which may be its end.
// Within a batch or a cold block it takes the messages to be of one size. It reads no message.
func (j *Journal) BytesBefore(ctx context.Context, queue, offset uint64) (bytes uint64, err error) {
	held := offset
	at, found := j.find(queue, held)
	if !found {
		if offset > 0 && !j.machineHas(queue, offset) {
			held--
		}
		if at, err = j.locate(ctx, queue, held); err != nil {
			return 0, j.readFailure(ctx, Range{Queue: queue, From: offset}, err)
		}
	}
	i, _ := index.Locate(at.Spans, held)
	span := at.Spans[i]
	return span.Bytes + uint64(span.Size)*(offset-span.Offset)/uint64(span.Count), nil
}
