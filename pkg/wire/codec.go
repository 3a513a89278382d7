// Package wire holds what the server and the SDK share of the network: the codec, and direct streams.
package wire

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// Codec is the protobuf codec, for others to build on.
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
	return proto.Unmarshal(data, message)
}

// AsMessage checks that a codec was handed a protobuf message.
func AsMessage(value any) (proto.Message, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", value)
	}
	return message, nil
}
