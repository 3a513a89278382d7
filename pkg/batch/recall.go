package batch

import (
	"encoding/base64"
	"hash/crc32"

	"github.com/siltmq/silt/pkg/refusal"
)

// Timer names a delayed message.
type Timer struct {
	Serial Serial
	// Due is in Unix nanoseconds.
	Due int64
}

// A recall handle is, in URL-safe base64:
//
//	| version (1) | serial (16) | due (8) | crc32c of the topic's name and those (4) |
//
// The version also keeps a handle from starting with a dash, which a command line would take for a flag.
const (
	handleVersion = 1
	handleBytes   = 29
)

func handleChecksum(topic string, raw []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(topic), castagnoli), castagnoli, raw)
}

// Handle gives the text with which the message can be recalled from its topic.
func (t Timer) Handle(topic string) string {
	raw := le.AppendUint64(append([]byte{handleVersion}, t.Serial[:]...), uint64(t.Due))
	return base64.RawURLEncoding.EncodeToString(le.AppendUint32(raw, handleChecksum(topic, raw)))
}

// ParseHandle undoes Handle.
func ParseHandle(topic, handle string) (Timer, error) {
	raw, err := base64.RawURLEncoding.DecodeString(handle)
	if err != nil || len(raw) != handleBytes || raw[0] != handleVersion || le.Uint32(raw[25:]) != handleChecksum(topic, raw[:25]) {
		return Timer{}, refusal.Invalid.Errorf("%.64q is not a recall handle of topic %q; pass the handle of a delayed send unchanged", handle, topic)
	}
	return Timer{Serial: Serial(raw[1:17]), Due: int64(le.Uint64(raw[17:]))}, nil
}
