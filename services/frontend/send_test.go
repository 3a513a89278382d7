package frontend_test

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

func TestMessagesComeBackWhole(t *testing.T) {
	eachProtocol(t, func(t *testing.T, a *api) {
		full := &siltv1.Message{
			Body: []byte{0xff, 0, '\n'}, Id: "订单-1", Tag: "支付", Keys: []string{"甲", "b"}, Properties: map[string]string{"地区": "华东", "empty": ""},
			TypedProperties: map[string]*siltv1.TypedValue{
				"n": {Value: &siltv1.TypedValue_IntValue{IntValue: -1 << 62}}, "ok": {Value: &siltv1.TypedValue_BoolValue{}},
				"x": {Value: &siltv1.TypedValue_DoubleValue{DoubleValue: 0.1}}, "raw": {Value: &siltv1.TypedValue_BytesValue{BytesValue: []byte{1}}},
			},
		}
		must(a.Send(t.Context(), &siltv1.SendRequest{Namespace: "/镜像", Topic: "订单", Message: full}))(t)
		empty := must(a.Send(t.Context(), &siltv1.SendRequest{Namespace: "/镜像", Topic: "订单", Message: &siltv1.Message{}}))(t)
		require.EqualValues(t, 1, empty.GetOffset())

		got := must(a.Receive(t.Context(), &siltv1.ReceiveRequest{Namespace: "/镜像", Topic: "订单", Group: "结算", MaxMessages: 5}))(t).GetMessages()
		require.Len(t, got, 2)
		require.True(t, proto.Equal(full, got[0].GetMessage()), got[0].GetMessage())
		require.True(t, proto.Equal(&siltv1.Message{Id: empty.GetId()}, got[1].GetMessage()), got[1].GetMessage())

		_, err := a.Read(t.Context(), &siltv1.ReadRequest{Topic: "订单"})
		requireRefusal(t, err, refusal.NotFound, "订单")
	})
}

func TestLimitsAreNamedAndNothingIsStored(t *testing.T) {
	a := start(t, connect.WithGRPC(), silttest.WithMaxBodyBytes(1<<20))
	properties := map[string]string{}
	for i := range batch.MaxProperties + 1 {
		properties[strconv.Itoa(i)] = ""
	}
	unknown := &siltv1.Message{}
	unknown.ProtoReflect().SetUnknown([]byte{0xf8, 0x01, 1})
	largest := &siltv1.Message{Body: make([]byte, 1<<20)}
	for want, messages := range map[string][]*siltv1.Message{
		"message 1: body of 1048577 bytes is over the limit of 1048576": {{}, {Body: make([]byte, 1<<20+1)}},
		"limit of 5242880 bytes":  {largest, largest, largest, largest, largest, largest},
		"limit of 65536 messages": numbered(0, batch.MaxMessages+1),
		"limit of 256 properties": {{Properties: properties}},
		"limit of 65536 bytes":    {{Properties: map[string]string{"a": strings.Repeat("x", 1<<16)}}},
		"limit of 255 bytes":      {{Tag: strings.Repeat("x", 256)}},
		"no messages":             nil,
		"both body and text":      {{Body: []byte("a"), Text: "b"}},
		"exactly one value":       {{TypedProperties: map[string]*siltv1.TypedValue{"a": {}}}},
		"does not support":        {unknown},
	} {
		_, err := a.SendBatch(t.Context(), &siltv1.SendBatchRequest{Topic: "t", Messages: messages})
		require.ErrorContains(t, err, want)
		require.Equal(t, connect.CodeInvalidArgument, connect.CodeOf(err))
	}
	_, err := a.Send(t.Context(), &siltv1.SendRequest{Topic: "t", Message: &siltv1.Message{Body: make([]byte, 11<<20)}})
	require.ErrorContains(t, err, "10485760")
	_, err = a.Send(t.Context(), &siltv1.SendRequest{Topic: "a\nb", Message: largest})
	requireRefusal(t, err, refusal.Invalid, "control character")
	require.Empty(t, must(a.ListTopics(t.Context(), &siltv1.ListTopicsRequest{}))(t).GetTopics())

	require.Zero(t, must(a.Send(t.Context(), &siltv1.SendRequest{Topic: "t", Message: largest}))(t).GetOffset())
}

func TestRequestOfTooManyValuesIsRefused(t *testing.T) {
	eachProtocol(t, func(t *testing.T, a *api) {
		_, err := a.SendBatch(t.Context(), &siltv1.SendBatchRequest{Topic: "t", Messages: slices.Repeat([]*siltv1.Message{{}}, 600_000)})
		require.ErrorContains(t, err, "limit of 524288 values")
		must(a.Send(t.Context(), &siltv1.SendRequest{Topic: "t", Message: &siltv1.Message{Text: strings.Repeat(`{",\`, 600_000)}}))(t)
	})
}

func TestPlainSendsTakeTurnsOverQueues(t *testing.T) {
	a := start(t, connect.WithGRPC())
	must(a.CreateTopic(t.Context(), &siltv1.CreateTopicRequest{Name: "t", Queues: 3}))(t)
	for i := range 6 {
		stored := must(a.Send(t.Context(), &siltv1.SendRequest{Topic: "t", Message: &siltv1.Message{}}))(t)
		require.Equal(t, []int{i % 3, i / 3}, []int{int(stored.GetQueue()), int(stored.GetOffset())})
	}
	_, err := a.Send(t.Context(), &siltv1.SendRequest{Topic: "t", Message: &siltv1.Message{}, Queue: new(uint32(3))})
	requireRefusal(t, err, refusal.Invalid, "no queue 3")
	_, err = a.Send(t.Context(), &siltv1.SendRequest{Topic: "new", Message: &siltv1.Message{}, Queue: new(uint32(3))})
	requireRefusal(t, err, refusal.NotFound, `no topic "new"`)
}

func packedBatch(origin batch.Origin, body string) []byte {
	var builder batch.Builder
	builder.Add([]byte(body), nil)
	return builder.Finish(origin)
}

func TestSendStreamAnswersEachBatchInOrder(t *testing.T) {
	eachProtocol(t, func(t *testing.T, a *api) {
		origin := batch.Origin{Producer: batch.NewProducerID(), Sequenced: true}
		good, flipped := packedBatch(origin, "packed"), packedBatch(origin, "flipped")
		flipped[batch.HeaderSize] ^= 1
		to := &siltv1.Destination{Topic: "t", Queue: 7}

		stream := must(a.SendStream(t.Context()))(t)
		require.NoError(t, stream.Send(&siltv1.SendStreamRequest{Batches: []*siltv1.SendBatchRequest{{Topic: "t", Messages: numbered(0, 2)}, {Topic: "t"}}}))
		for _, packed := range [][]byte{flipped, good, good} {
			require.NoError(t, stream.Send(&siltv1.SendStreamRequest{Destinations: []*siltv1.Destination{to}, Packed: packed}))
		}
		require.NoError(t, stream.CloseRequest())
		var outcomes []string
		for len(outcomes) < 5 {
			for _, result := range must(stream.Receive())(t).GetResults() {
				if outcome := result.GetFailure().GetMessage(); outcome != "" {
					outcomes = append(outcomes, outcome)
				} else {
					outcomes = append(outcomes, strconv.FormatUint(result.GetStored().GetOffset(), 10))
				}
			}
		}
		require.Equal(t, []string{"0", "batch has no messages", "packed batch fails its checksum", "2", "2"}, outcomes)
		_, err := stream.Receive()
		require.ErrorIs(t, err, io.EOF)
		require.Equal(t, "0 1 packed", bodies(must(a.Read(t.Context(), &siltv1.ReadRequest{Topic: "t"}))(t).GetMessages()))
	})
}

func TestWithoutAutoCreate(t *testing.T) {
	a := start(t, connect.WithGRPC(), silttest.WithoutAutoCreate())
	_, err := a.Send(t.Context(), &siltv1.SendRequest{Topic: "t", Message: &siltv1.Message{}})
	requireRefusal(t, err, refusal.NotFound, `no topic "t"`)
	must(a.CreateTopic(t.Context(), &siltv1.CreateTopicRequest{Name: "t"}))(t)
	_, err = a.Receive(t.Context(), &siltv1.ReceiveRequest{Topic: "t", Group: "g"})
	requireRefusal(t, err, refusal.NotFound, `no group "g"`)
}
