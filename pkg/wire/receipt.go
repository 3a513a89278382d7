package wire

import (
	"encoding/base64"
	"hash/crc32"
	"strings"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// A receipt is, in URL-safe base64:
//
//	| group id (8) | lease id (8) | offset (8) | queue (2) | crc32 of those (4) |
//
// The checksum keeps a mistyped one from acking some other message.
// A leading dash, which a command line would take for a flag, is written as a dot.
const receiptBytes = 30

// EncodeReceipt gives the text that names the message of a range at an offset.
func EncodeReceipt(r *siltv1.Range, offset uint64) string {
	raw := le.AppendUint64(le.AppendUint64(make([]byte, 0, receiptBytes), r.GetGroupId()), r.GetLeaseId())
	raw = le.AppendUint16(le.AppendUint64(raw, offset), uint16(r.GetQueue()))
	return swapLead(base64.RawURLEncoding.EncodeToString(le.AppendUint32(raw, crc32.ChecksumIEEE(raw))), "-", ".")
}

// DecodeReceipt gives the range of the one message that a receipt names.
func DecodeReceipt(receipt string) (*siltv1.Range, error) {
	raw, err := base64.RawURLEncoding.DecodeString(swapLead(receipt, ".", "-"))
	if err != nil || len(raw) != receiptBytes || le.Uint32(raw[26:]) != crc32.ChecksumIEEE(raw[:26]) {
		return nil, refusal.Invalid.Errorf("%.64q is not a receipt or a transaction id; pass it unchanged", receipt)
	}
	return &siltv1.Range{GroupId: le.Uint64(raw), LeaseId: le.Uint64(raw[8:]), Offset: le.Uint64(raw[16:]), Queue: uint32(le.Uint16(raw[24:])), Count: 1}, nil
}

func swapLead(text, from, to string) string {
	if rest, found := strings.CutPrefix(text, from); found {
		return to + rest
	}
	return text
}
