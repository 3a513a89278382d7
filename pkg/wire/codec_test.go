package wire_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/wire"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func samples() []proto.Message {
	packed := []byte("packed batches")
	return []proto.Message{
		&siltv1.SendStreamRequest{Packed: packed},
		&siltv1.ReceiveStreamResponse{Packed: packed},
		&siltv1.ReadStreamResponse{Packed: packed},
		&siltv1.Failure{Message: "没有 packed"},
	}
}

func TestDecodedMessagesOwnTheirBytes(t *testing.T) {
	for _, want := range samples() {
		data, err := wire.Codec{}.MarshalAppend([]byte("x"), want)
		require.NoError(t, err)
		got := want.ProtoReflect().New().Interface()
		require.NoError(t, wire.Codec{}.Unmarshal(data[1:], got))
		clear(data) // Connect reuses its buffer
		require.True(t, proto.Equal(want, got), "%v", got)
	}
}

func TestOnlyProtobufMessagesAreTaken(t *testing.T) {
	_, err := wire.Codec{}.Marshal("text")
	require.EqualError(t, err, "string is not a protobuf message")
	require.EqualError(t, wire.Codec{}.Unmarshal(nil, new(int)), "*int is not a protobuf message")
}

func FuzzUnmarshalAgreesWithProtobuf(f *testing.F) {
	field := func(number protowire.Number, value string) []byte {
		return protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	pieces := [][]byte{
		nil, field(15, "one"), field(15, ""), field(15, "cut short")[:4], field(1, "name"), field(1, "\xff"), field(99, "unknown"),
		{15 << 3, 1}, {15<<3 | 2 | 0x80, 0, 1, 'x'}, {15<<3 | 3}, {15<<3 | 4},
	}
	for _, first := range pieces {
		for _, second := range pieces {
			f.Add(slices.Concat(first, second))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, got := range samples() { // not empty, so that a missing reset shows
			want := proto.Clone(got)
			wantErr, err := proto.Unmarshal(data, want), wire.Codec{}.Unmarshal(bytes.Clone(data), got)
			require.Equal(t, wantErr == nil, err == nil, "%v, %v", wantErr, err)
			require.True(t, err != nil || proto.Equal(want, got), "%v is not %v", got, want)
		}
	})
}
