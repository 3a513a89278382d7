package frontend

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/cluster"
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

func FuzzMark(f *testing.F) {
	f.Add(mark{Bookmark: cluster.Bookmark{Queue: 1025, Offset: 7}, name: "生产者"}.token())
	f.Add("AAAA")
	f.Fuzz(func(t *testing.T, token string) {
		at, err := decodeMark(token)
		if err != nil {
			require.ErrorIs(t, err, refusal.Invalid)
			return
		}
		again, err := decodeMark(at.token())
		require.NoError(t, err)
		require.Equal(t, at, again)
	})
}

func TestCutLeasesNamesEachMessageOnce(t *testing.T) {
	leases := []*siltv1.Lease{{Range: &siltv1.Range{Offset: 10, Count: 2}, Position: 110}, {Range: &siltv1.Range{Offset: 20, Count: 3}, Position: 120}}
	spell := func(leases []*siltv1.Lease) []uint64 {
		places := []uint64{}
		for _, lease := range leases {
			for i := range uint64(lease.GetRange().GetCount()) {
				places = append(places, lease.GetRange().GetOffset()+i, lease.GetPosition()+i)
			}
		}
		return places
	}
	all := spell(leases)
	for count := range uint32(6) {
		first, rest := cutLeases(leases, count)
		require.Equal(t, all[:2*count], spell(first))
		require.Equal(t, all[2*count:], spell(rest))
	}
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
	f.Add([]byte(`{"text":"é","orderKey":"k","dedupId":"d","delay":"1.5s","ttl":"0s"}`))
	f.Add([]byte(`{"priority":3,"due":"2030-01-01T00:00:00Z","ttl":"1s"}`))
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
		if sent.GetTtl().AsDuration() == 0 {
			sent.Ttl = nil
		}
		// No delay is stored as none, and a time too far off for Unix nanoseconds as the nearest that is not.
		if due := sent.GetDue().AsTime(); sent.GetDelay().AsDuration() == 0 && (due.Year() <= 1970 || due.Year() >= 2262) {
			sent.When = stored[0].GetMessage().GetWhen()
		}
		require.True(t, proto.Equal(&sent, stored[0].GetMessage()), "sent %v, got %v", &sent, stored[0].GetMessage())
	})
}
