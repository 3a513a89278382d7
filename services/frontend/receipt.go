package frontend

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// A receipt is, in URL-safe base64:
//
//	| group id (8) | lease id (8) | offset (8) | queue (2) | crc32 of those (4) |
//
// The checksum keeps a mistyped one from acking some other message.
const receiptBytes = 30

var le = binary.LittleEndian

func encodeReceipt(r *siltv1.Range, offset uint64) string {
	raw := le.AppendUint64(le.AppendUint64(make([]byte, 0, receiptBytes), r.GetGroupId()), r.GetLeaseId())
	raw = le.AppendUint16(le.AppendUint64(raw, offset), uint16(r.GetQueue()))
	return base64.RawURLEncoding.EncodeToString(le.AppendUint32(raw, crc32.ChecksumIEEE(raw)))
}

func decodeReceipt(receipt string) (*siltv1.Range, error) {
	raw, err := base64.RawURLEncoding.DecodeString(receipt)
	if err != nil || len(raw) != receiptBytes || le.Uint32(raw[26:]) != crc32.ChecksumIEEE(raw[:26]) {
		return nil, refusal.Invalid.Errorf("%.64q is not a receipt; pass the receipt of a received message unchanged", receipt)
	}
	return &siltv1.Range{GroupId: le.Uint64(raw), LeaseId: le.Uint64(raw[8:]), Offset: le.Uint64(raw[16:]), Queue: uint32(le.Uint16(raw[24:])), Count: 1}, nil
}

// settlement is a request that names delivered messages.
type settlement interface {
	GetReceipts() []string
	GetRanges() []*siltv1.Range
}

func rangesOf(request settlement) ([]*siltv1.Range, error) {
	ranges := request.GetRanges()
	if count := len(ranges) + len(request.GetReceipts()); count > batch.MaxMessages {
		return nil, refusal.TooLarge.Errorf("%d receipts and ranges are over the limit of %d in one request", count, batch.MaxMessages)
	}
	for _, receipt := range request.GetReceipts() {
		r, err := decodeReceipt(receipt)
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, r)
	}
	return ranges, nil
}
