// Package wire holds the Connect codec and HTTP/2 settings that the server and the SDK share.
package wire

import (
	"fmt"
	"net/http"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/bufpool"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// packedField is the number of the field "packed" in every message that carries batches.
const packedField = 15

// HTTP2 gives receive windows wide enough to keep a disk busy.
func HTTP2() *http.HTTP2Config {
	return &http.HTTP2Config{MaxReceiveBufferPerConnection: 8 << 20, MaxReceiveBufferPerStream: 4 << 20}
}

// Codec is the protobuf codec, except that it decodes packed batches into a
// buffer from bufpool. The receiver may put that buffer back when done with it.
type Codec struct{}

// Name implements connect.Codec.
func (Codec) Name() string { return "proto" }

// Marshal implements connect.Codec.
func (c Codec) Marshal(value any) ([]byte, error) { return c.MarshalAppend(nil, value) }

// MarshalAppend lets Connect encode into its own pooled buffers.
func (Codec) MarshalAppend(dst []byte, value any) ([]byte, error) {
	message, err := AsMessage(value)
	if err != nil {
		return nil, err
	}
	return proto.MarshalOptions{}.MarshalAppend(dst, message)
}

// Unmarshal implements connect.Codec.
func (Codec) Unmarshal(data []byte, value any) error {
	message, err := AsMessage(value)
	if err != nil {
		return err
	}
	target := packedOf(message)
	if target == nil {
		return proto.Unmarshal(data, message)
	}
	others, packed := cutPacked(data)
	if err := proto.Unmarshal(others, message); err != nil {
		return err
	}
	if len(packed) > 0 {
		*target = bufpool.Clone(packed)
	}
	return nil
}

// AsMessage checks that Connect handed a codec a protobuf message.
func AsMessage(value any) (proto.Message, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", value)
	}
	return message, nil
}

func packedOf(message proto.Message) *[]byte {
	switch m := message.(type) {
	case *siltv1.SendStreamRequest:
		return &m.Packed
	case *siltv1.ReceiveStreamResponse:
		return &m.Packed
	case *siltv1.ReadStreamResponse:
		return &m.Packed
	}
	return nil
}

// cutPacked takes the packed field off the end of data, where encoders put it.
// Anywhere else it is left to the protobuf library.
func cutPacked(data []byte) (others, packed []byte) {
	for rest := data; len(rest) > 0; {
		number, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			break
		}
		if size == len(rest) && number == packedField && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(rest)
			if packed, _ = protowire.ConsumeBytes(rest[tagSize:]); len(packed) > 0 {
				return data[:len(data)-size], packed
			}
		}
		rest = rest[size:]
	}
	return data, nil
}
