package frontend_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func TestEachMessageOfABatchGetsItsOwnResult(t *testing.T) {
	a := startJSON(t)
	first := call(t, a.Send, `{"topic":"t","message":{"text":"a","dedupId":"once"}}`)
	require.Equal(t, "once", first.GetId())
	require.NotNil(t, first.Offset)

	before := time.Now()
	sent := call(t, a.SendBatch, `{"topic":"t","messages":[{"text":"b"},{"text":"again","dedupId":"once","id":"own"},
		{"text":"later","delay":"3600s"},{"text":"c","ttl":"3600s"},{"text":"d","orderKey":"k"},{"text":"urgent","priority":9}]}`)
	results := sent.GetResults()
	require.Len(t, results, 6)
	require.Empty(t, sent.GetPlacements())
	require.True(t, results[1].GetDuplicate())
	require.Equal(t, "own", results[1].GetId())
	require.WithinRange(t, results[2].GetDue().AsTime(), before.Add(time.Hour), time.Now().Add(time.Hour))
	require.True(t, results[1].Offset == nil && results[2].Offset == nil && results[2].Queue == nil)

	got := a.gather("g", 5)
	require.Equal(t, "urgent a b c d", bodies(got))
	for i, result := range []*siltv1.SendResponse{results[5], first, results[0], results[3], results[4]} {
		require.Equal(t, []any{result.GetId(), result.GetQueue(), result.GetOffset(), result.GetPosition()},
			[]any{got[i].GetMessage().GetId(), got[i].GetQueue(), got[i].GetOffset(), got[i].GetPosition()}, i)
	}
	require.EqualValues(t, 9, got[0].GetMessage().GetPriority())
	require.Equal(t, "once", got[1].GetMessage().GetDedupId())
	require.Equal(t, time.Hour, got[3].GetMessage().GetTtl().AsDuration())
	require.Equal(t, "k", got[4].GetMessage().GetOrderKey())
	require.EqualValues(t, 1, a.topic().GetDelayed())
}

func TestBadControlsAreRefused(t *testing.T) {
	a := startJSON(t)
	for message, cause := range map[string]string{
		`{"delay":"-1s"}`: "delay", `{"delay":"31622401s"}`: "366 days", `{"due":"9999-01-01T00:00:00Z"}`: "366 days", `{"ttl":"-1s"}`: "ttl",
		`{"priority":256}`: "0 to 255", `{"priority":1,"orderKey":"k"}`: "both a priority",
	} {
		refused(t, refusal.Invalid, cause, a.SendBatch, `{"topic":"t","messages":[{},`+message+`]}`)
	}
	require.Empty(t, a.take("g"))
}

func TestDelayAndRecall(t *testing.T) {
	a := startJSON(t)
	recalled := call(t, a.Send, `{"topic":"t","message":{"text":"recalled","due":%s}}`, time.Now().Add(time.Hour))
	call(t, a.Send, `{"topic":"other","message":{}}`)
	refused(t, refusal.Invalid, "not a recall handle", a.Recall, `{"topic":"other","recallHandle":%s}`, recalled.GetRecallHandle())
	refused(t, refusal.Invalid, "not a recall handle", a.Recall, `{"topic":"t"}`)
	for range 2 {
		call(t, a.Recall, `{"topic":"t","recallHandle":%s}`, recalled.GetRecallHandle())
	}
	require.Zero(t, a.topic().GetDelayed())

	sent := call(t, a.Send, `{"topic":"t","message":{"text":"soon","delay":"0.200s"}}`)
	got := a.await("g")
	require.False(t, time.Now().Before(sent.GetDue().AsTime()))
	require.Equal(t, "soon", bodies(got))
	require.Equal(t, sent.GetId(), got[0].GetMessage().GetId())
	require.Equal(t, sent.GetDue().AsTime(), got[0].GetMessage().GetDue().AsTime())
	refused(t, refusal.Conflict, "due", a.Recall, `{"topic":"t","recallHandle":%s}`, sent.GetRecallHandle())
}

func TestKeysKeepTheirQueuesWhenQueuesAreAdded(t *testing.T) {
	a := startJSON(t)
	call(t, a.CreateTopic, `{"name":"t","queues":3}`)
	queuesOfKeys := func() (queues []uint32) {
		for _, key := range []string{"a", "b", "c", "d", "e", "f"} {
			queues = append(queues, call(t, a.Send, `{"topic":"t","message":{"orderKey":%s}}`, key).GetQueue())
		}
		return queues
	}
	before := queuesOfKeys()
	grown := call(t, a.UpdateTopic, `{"name":"t","queues":7}`).GetTopic()
	require.Len(t, grown.GetQueues(), 7)
	require.EqualValues(t, 3, grown.GetKeyQueues())
	require.EqualValues(t, 3, call(t, a.PrepareSend, `{"topic":"t"}`).GetKeyQueues())
	refused(t, refusal.Invalid, "cannot be removed", a.UpdateTopic, `{"name":"t","queues":6}`)
	refused(t, refusal.TooLarge, "1024", a.UpdateTopic, `{"name":"t","queues":1025}`)

	a.server.Restart()
	require.Equal(t, before, queuesOfKeys())
	require.EqualValues(t, 6, call(t, a.Send, `{"topic":"t","queue":6,"message":{"orderKey":"a"}}`).GetQueue(), "a queue that is named wins")
}

func TestAFullTopicRefusesAPlainBatchWholeAndAPackedOneInPart(t *testing.T) {
	a := startJSON(t)
	call(t, a.CreateTopic, `{"name":"t","settings":{"maxLength":3}}`)
	call(t, a.CreateGroup, `{"topic":"t","name":"g"}`)
	a.send("t", 0, 2)
	refused(t, refusal.TopicFull, "", a.SendBatch, `{"topic":"t","messages":[{},{}]}`)

	var builder batch.Builder
	builder.Add([]byte("fits"), nil)
	builder.Add([]byte("does not"), nil)
	stream := must(a.SendStream(t.Context()))(t)
	require.NoError(t, stream.Send(&siltv1.SendStreamRequest{
		Destinations: []*siltv1.Destination{{Topic: "t"}}, Packed: builder.Finish(batch.Origin{Producer: batch.NewProducerID(), Sequenced: true}),
	}))
	require.NoError(t, stream.CloseRequest())
	placements := must(stream.Receive())(t).GetResults()[0].GetStored().GetPlacements()
	require.Len(t, placements, 2)
	require.Equal(t, siltv1.Placement_KIND_REFUSED, placements[1].GetKind())
	require.Equal(t, "0 1 fits", bodies(a.take("g")))
}

func TestReadsTakeInQueuesThatAppear(t *testing.T) {
	a := startJSON(t)
	a.send("t", 0, 1)
	all, one := call(t, a.Read, `{"topic":"t"}`).GetCursor(), call(t, a.Read, `{"topic":"t","from":{"queue":0}}`).GetCursor()
	following := must(a.ReadStream(t.Context(), &siltv1.ReadStreamRequest{Topic: "t", Cursor: all, Follow: true, MaxMessages: 2}))(t)
	require.True(t, following.Receive())

	call(t, a.UpdateTopic, `{"name":"t","queues":2}`)
	for _, request := range []string{`{"topic":"t","message":{"text":"urgent","priority":5}}`, `{"topic":"t","queue":1,"message":{"text":"added"}}`} {
		sent := call(t, a.Send, request)
		require.True(t, following.Receive(), following.Err())
		require.Equal(t, sent.GetQueue(), following.Msg().GetQueue())
		require.Equal(t, sent.GetPosition(), following.Msg().GetMessages()[0].GetPosition())
	}
	page := call(t, a.Read, `{"topic":"t","cursor":%s}`, all)
	require.Equal(t, "added urgent", bodies(page.GetMessages()))
	require.Empty(t, call(t, a.Read, `{"topic":"t","cursor":%s}`, page.GetCursor()).GetMessages())
	require.Empty(t, call(t, a.Read, `{"topic":"t","cursor":%s}`, one).GetMessages())

	require.Equal(t, "urgent", bodies(call(t, a.Read, `{"topic":"t","from":{"queue":1029}}`).GetMessages()))
	for _, queue := range []int{2, 1024, 1030} {
		refused(t, refusal.Invalid, "no queue", a.Read, `{"topic":"t","from":{"queue":%s}}`, queue)
		refused(t, refusal.Invalid, "no queue", a.Read, `{"topic":"t","cursor":{"topicId":%s,"queues":[{"queue":%s}]}}`, all.GetTopicId(), queue)
	}
	refused(t, refusal.Invalid, "no queue 1029", a.Send, `{"topic":"t","queue":1029,"message":{}}`)
	require.EqualValues(t, 5, a.topic().GetQueues()[2].GetPriority())
}
