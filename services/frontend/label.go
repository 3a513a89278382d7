package frontend

import (
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/wire"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// label fills in what packed batches do not say of their messages, one message after another.
type label func(*siltv1.StoredMessage)

// fromQueue is for consecutive messages, of which the first has that position.
func fromQueue(queue uint32, position uint64) label {
	return func(message *siltv1.StoredMessage) {
		message.Queue, message.Position = &queue, position
		position++
	}
}

func underLeases(leases []*siltv1.Lease) label {
	var labelled uint32
	return func(message *siltv1.StoredMessage) {
		lease := leases[0]
		message.Queue, message.Position = &lease.Range.Queue, lease.GetPosition()+uint64(labelled)
		setReceipt(message, lease)
		if labelled++; labelled == lease.GetRange().GetCount() {
			leases, labelled = leases[1:], 0
		}
	}
}

func setReceipt(message *siltv1.StoredMessage, lease *siltv1.Lease) {
	message.Receipt, message.Attempt, message.Redelivered = wire.EncodeReceipt(lease.GetRange(), message.GetOffset()), lease.GetAttempt(), lease.GetRedelivered()
}

// cutLeases splits leases after that many messages.
func cutLeases(leases []*siltv1.Lease, count uint32) (first, rest []*siltv1.Lease) {
	for count > 0 && count >= leases[0].GetRange().GetCount() {
		first, count, leases = append(first, leases[0]), count-leases[0].GetRange().GetCount(), leases[1:]
	}
	if count == 0 {
		return first, leases
	}
	head, tail := proto.CloneOf(leases[0]), proto.CloneOf(leases[0])
	head.Range.Count = count
	tail.Range.Count -= count
	tail.Range.Offset += uint64(count)
	tail.Position += uint64(count)
	return append(first, head), append([]*siltv1.Lease{tail}, leases[1:]...)
}

// gatherPlain appends all the messages of packed batches to dst.
func gatherPlain(dst []*siltv1.StoredMessage, packed []byte, label label) ([]*siltv1.StoredMessage, error) {
	err := unpack(packed, func(message *siltv1.StoredMessage) error {
		label(message)
		dst = append(dst, message)
		return nil
	})
	return dst, err
}

// plainPerResponse keeps a streamed response of small messages within what gRPC clients take by default.
const plainPerResponse = 1024

// streamPlain gives send the messages of packed batches, some at a time.
func streamPlain(packed []byte, label label, send func([]*siltv1.StoredMessage) error) error {
	var gathered []*siltv1.StoredMessage
	err := unpack(packed, func(message *siltv1.StoredMessage) (err error) {
		label(message)
		if gathered = append(gathered, message); len(gathered) == plainPerResponse {
			err, gathered = send(gathered), gathered[:0]
		}
		return err
	})
	if err != nil || len(gathered) == 0 {
		return err
	}
	return send(gathered)
}
