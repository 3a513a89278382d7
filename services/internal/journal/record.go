package journal

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/commitlog"
	"github.com/siltmq/silt/pkg/index"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

// Record is one atomic step of a journal. Each part is optional. In the log it is
//
//	| queue (8) | length of control (4) | control, a silt.cluster.v1.Control | batch |
type Record struct {
	// Queue gets Batch, which is stamped with the queue's next offset.
	Queue uint64
	Batch batch.Batch
	// Note is for the machine alone.
	Note []byte
	// Discards let the journal delete messages.
	Discards []*clusterv1.Discard
}

const recordHeadSize = 12

var le = binary.LittleEndian

// appendHead encodes all but the batch.
func (r Record) appendHead(dst []byte) (head []byte, err error) {
	head = le.AppendUint32(le.AppendUint64(dst, r.Queue), 0)
	if len(r.Note) > 0 || len(r.Discards) > 0 {
		if head, err = (proto.MarshalOptions{}).MarshalAppend(head, &clusterv1.Control{Note: r.Note, Discards: r.Discards}); err != nil {
			return nil, err
		}
		le.PutUint32(head[len(dst)+8:], uint32(len(head)-len(dst)-recordHeadSize))
	}
	return head, nil
}

func decodeRecord(payload []byte) (Record, error) {
	if len(payload) < recordHeadSize || int64(le.Uint32(payload[8:])) > int64(len(payload)-recordHeadSize) {
		return Record{}, fmt.Errorf("%w: a record of %d bytes is cut short", commitlog.ErrDamaged, len(payload))
	}
	record := Record{Queue: le.Uint64(payload)}
	rest := payload[recordHeadSize:]
	if length := le.Uint32(payload[8:]); length > 0 {
		var control clusterv1.Control
		if err := proto.Unmarshal(rest[:length], &control); err != nil {
			return Record{}, fmt.Errorf("%w: %s", commitlog.ErrDamaged, err.Error())
		}
		record.Note, record.Discards, rest = control.GetNote(), control.GetDiscards(), rest[length:]
	}
	if len(rest) > 0 {
		var err error
		if record.Batch, rest, err = batch.Cut(rest); err != nil || len(rest) > 0 {
			return Record{}, fmt.Errorf("%w: a record's batch is not as long as the record says", commitlog.ErrDamaged)
		}
	}
	return record, nil
}

func spanOf(at Position, b batch.Batch, payload int) index.Span {
	return index.Span{
		Stamp: b.Stamp(), Count: uint32(b.Count()), Size: uint32(len(b)),
		Position: at.Offset(), Length: uint32(commitlog.RecordOverhead + payload),
	}
}
