package journal

import (
	"encoding/binary"
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/commitlog"
	"github.com/siltmq/silt/pkg/index"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

// Part gives a queue a batch, which is stamped with the queue's next offset.
type Part struct {
	Queue uint64
	Batch batch.Batch
}

// Record is one atomic step of a journal. Each field is optional. In the log it is
//
//	| first queue (8) | length of control (4) | control, a silt.cluster.v1.Control | first batch | queue (8) | batch | ...
type Record struct {
	// Parts may name a queue several times, in the order of its offsets.
	Parts []Part
	// Note is for the machine alone.
	Note []byte
	// Discards let the journal delete messages. A queue's offsets never start again, even once all are discarded.
	Discards []*clusterv1.Discard
}

const (
	queueSize      = 8
	recordHeadSize = queueSize + 4

	controlNote     = 1
	controlDiscards = 2
)

var le = binary.LittleEndian

// recordEncoder lays records out without copying their batches or allocating.
type recordEncoder struct {
	// framing is all that is not a batch.
	framing []byte
	pieces  [][]byte
}

// encode gives a payload in pieces, which are valid until the next call, and its length.
func (e *recordEncoder) encode(r Record) (pieces [][]byte, size int, err error) {
	framing, err := r.appendHead(e.framing[:0])
	if err != nil {
		return nil, 0, err
	}
	end := len(framing)
	for i := 1; i < len(r.Parts); i++ {
		framing = le.AppendUint64(framing, r.Parts[i].Queue)
	}
	pieces, size = e.pieces[:0], len(framing)
	pieces = append(pieces, framing[:end])
	for i, part := range r.Parts {
		if i > 0 {
			pieces, end = append(pieces, framing[end:end+queueSize]), end+queueSize
		}
		pieces, size = append(pieces, part.Batch), size+len(part.Batch)
	}
	e.framing, e.pieces = framing, pieces
	return pieces, size, nil
}

// appendHead encodes what precedes the first batch. Marshalling a Control would move the caller's parts to the heap.
func (r Record) appendHead(dst []byte) (head []byte, err error) {
	var queue uint64
	if len(r.Parts) > 0 {
		queue = r.Parts[0].Queue
	}
	head = le.AppendUint32(le.AppendUint64(dst, queue), 0)
	if len(r.Note) > 0 {
		head = protowire.AppendBytes(protowire.AppendTag(head, controlNote, protowire.BytesType), r.Note)
	}
	for _, discard := range r.Discards {
		head = protowire.AppendVarint(protowire.AppendTag(head, controlDiscards, protowire.BytesType), uint64(proto.Size(discard)))
		if head, err = (proto.MarshalOptions{}).MarshalAppend(head, discard); err != nil {
			return nil, err
		}
	}
	le.PutUint32(head[len(dst)+queueSize:], uint32(len(head)-len(dst)-recordHeadSize))
	return head, nil
}

// decode replaces the record with that of a payload, reusing its list of parts.
func (r *Record) decode(payload []byte) error {
	*r = Record{Parts: r.Parts[:0]}
	if len(payload) < recordHeadSize || int64(le.Uint32(payload[queueSize:])) > int64(len(payload)-recordHeadSize) {
		return fmt.Errorf("%w: a record of %d bytes is cut short", commitlog.ErrDamaged, len(payload))
	}
	queue, rest := le.Uint64(payload), payload[recordHeadSize:]
	if length := le.Uint32(payload[queueSize:]); length > 0 {
		var control clusterv1.Control
		if err := proto.Unmarshal(rest[:length], &control); err != nil {
			return fmt.Errorf("%w: %s", commitlog.ErrDamaged, err.Error())
		}
		r.Note, r.Discards, rest = control.GetNote(), control.GetDiscards(), rest[length:]
	}
	for len(rest) > 0 {
		if len(r.Parts) > 0 && len(rest) >= queueSize {
			queue, rest = le.Uint64(rest), rest[queueSize:]
		}
		b, after, err := batch.Cut(rest)
		if err != nil {
			return fmt.Errorf("%w: a record's batches are not as long as the record says", commitlog.ErrDamaged)
		}
		r.Parts, rest = append(r.Parts, Part{Queue: queue, Batch: b}), after
	}
	return nil
}

// spans yields the queue and the span of each part of the record at a position, whose payload has size bytes.
// A span ends with its batch, and starts where the span before it ends, or else with the record.
func (r Record) spans(at Position, size int) iter.Seq2[uint64, index.Span] {
	return func(yield func(uint64, index.Span) bool) {
		position, lead := at.Offset(), commitlog.RecordOverhead+size+queueSize
		for _, part := range r.Parts {
			lead -= queueSize + len(part.Batch)
		}
		for _, part := range r.Parts {
			b := part.Batch
			span := index.Span{Stamp: b.Stamp(), Count: uint32(b.Count()), Size: uint32(len(b)), Position: position, Length: uint32(lead + len(b))}
			if !yield(part.Queue, span) {
				return
			}
			position, lead = position+span.Length, queueSize
		}
	}
}

// batchIn gives the batch in the bytes of a span, if it is whole and the one meant. Its
// queue and stamp tell it from any that an earlier or a later use of the file has put there.
func batchIn(data []byte, queue uint64, span index.Span) (batch.Batch, bool) {
	lead := len(data) - int(span.Size)
	if lead >= commitlog.RecordOverhead+recordHeadSize {
		data, lead = data[commitlog.RecordOverhead:], lead-commitlog.RecordOverhead
	}
	if lead < queueSize || le.Uint64(data) != queue {
		return nil, false
	}
	b, rest, err := batch.Cut(data[lead:])
	return b, err == nil && len(rest) == 0 && b.Stamp() == span.Stamp && b.Verify() == nil
}
