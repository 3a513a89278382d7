package frontend

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func FuzzPageToken(f *testing.F) {
	f.Add(pageToken("订单", "g"), uint32(5))
	f.Fuzz(func(t *testing.T, token string, size uint32) {
		at, err := decodePage(token, size)
		if err != nil {
			require.ErrorIs(t, err, refusal.Invalid)
			return
		}
		require.True(t, at.size >= 1 && at.size <= maxPageSize)
		again, err := decodePage(pageToken(at.topic, at.group), size)
		require.NoError(t, err)
		require.Equal(t, at, again)
	})
}

// FuzzCountValues checks that neither count is below the number of messages that decoding makes.
func FuzzCountValues(f *testing.F) {
	f.Add([]byte(`{"batches":[{"topic":"a\",\\","messages":[{},{"text":"{"}]}]}`))
	f.Add([]byte{0x0a, 4, 0x1a, 0, 0x1a, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		var request siltv1.SendStreamRequest
		counted := countValues(data, request.ProtoReflect().Descriptor())
		if jsonCodec("json").Unmarshal(data, &request) == nil {
			counted = countJSONValues(data)
		} else if (protoCodec{}).Unmarshal(data, &request) != nil {
			return
		}
		made := len(request.GetBatches())
		for _, plain := range request.GetBatches() {
			made += len(plain.GetMessages())
		}
		require.GreaterOrEqual(t, counted, made)
	})
}

// FuzzPlainMessage checks that whatever the door packs, the server admits and gives back unchanged.
func FuzzPlainMessage(f *testing.F) {
	f.Add([]byte(`{"body":"AAE=","id":"i","tag":"标签","keys":["k"],"properties":{"a":""},"typedProperties":{"n":{"intValue":"-3"},"b":{"bytesValue":""}}}`))
	f.Add([]byte(`{"text":"é"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var sent siltv1.Message
		if jsonCodec("json").Unmarshal(data, &sent) != nil {
			return
		}
		packed, ids, err := pack([]*siltv1.Message{&sent}, 1<<10)
		if err != nil {
			require.True(t, refusal.Is(err))
			return
		}
		require.NoError(t, packed.Admit(batch.DefaultMaxBodyBytes))
		stored, err := gatherPlain(nil, packed, fromQueue(0, 0))
		require.NoError(t, err)
		sent.Id, sent.Body, sent.Text = ids[0], append(sent.Body, sent.GetText()...), ""
		require.True(t, proto.Equal(&sent, stored[0].GetMessage()), "sent %v, got %v", &sent, stored[0].GetMessage())
	})
}
