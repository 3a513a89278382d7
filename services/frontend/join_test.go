package frontend_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

const tagged = `{"topic":"t","messages":[{"text":"a1","tag":"A","properties":{"n":"1"}},{"text":"b5","tag":"B","properties":{"n":"5"}},
	{"text":"a7","tag":"A","typedProperties":{"n":{"intValue":7}}},{"text":"bare"}]}`

func TestAJoinGivesItsGroupTheFilter(t *testing.T) {
	a := startJSON(t)
	call(t, a.SendBatch, tagged)
	for group, want := range map[string]string{`{"tags":"B||A"}`: "a1 b5 a7", `{"sql":"n > 3"}`: "b5 a7", `{"tags":"A","sql":"n > 3"}`: "a7", `{"tags":"*"}`: "a1 b5 a7 bare"} {
		got := call(t, a.Receive, `{"topic":"t","group":%s,"maxMessages":9,"wait":"60s","filter":`+group+`}`, group).GetMessages()
		require.Equal(t, want, bodies(got))
		require.EqualValues(t, len(got), a.group("t", group).GetLag())
	}
	require.Equal(t, "A || B", a.group("t", `{"tags":"B||A"}`).GetSettings().GetFilter().GetTags())
}

func TestABadJoinCreatesNothing(t *testing.T) {
	a := startJSON(t)
	for fields, cause := range map[string]string{
		`"filter":{"sql":"n >"}`: "column", `"broadcast":" x"`: "broadcast consumer", `"idleExpiry":"60s"`: "only a broadcast consumer",
		`"broadcast":"x","idleExpiry":"0.001s"`: "idle expiry", `"checkBacks":true,"ordered":true`: "check-backs", `"checkBacks":true,"filter":{}`: "check-backs",
	} {
		refused(t, refusal.Invalid, cause, a.Receive, `{"topic":"t","group":"g",`+fields+`}`)
	}
	refused(t, refusal.TooLarge, "group@consumer", a.Receive, `{"topic":"t","group":"g","broadcast":%s}`, strings.Repeat("x", 254))
	require.Empty(t, call(t, a.ListTopics, `{}`).GetTopics())
}

func TestFilterAndOrderChangeOnlyWithoutMembers(t *testing.T) {
	a := startJSON(t)
	stream := a.subscribe(`{"subscription":{"topic":"t","group":"g","filter":{"tags":"A || B","sql":"n>1"}}}`)
	for _, change := range []string{`"filter":{"tags":"A"}`, `"filter":{}`, `"ordered":true`} {
		refused(t, refusal.Conflict, "members", a.UpdateGroup, `{"topic":"t","name":"g","settings":{`+change+`}}`)
		refused(t, refusal.Conflict, "", a.Receive, `{"topic":"t","group":"g",`+change+`}`)
	}
	call(t, a.UpdateGroup, `{"topic":"t","name":"g","settings":{"filter":{"tags":"B||A","sql":"n > 1"},"ordered":false,"maxAttempts":3}}`)

	require.NoError(t, stream.CloseRequest())
	_, err := stream.Receive()
	require.ErrorIs(t, err, io.EOF)
	call(t, a.UpdateGroup, `{"topic":"t","name":"g","settings":{"filter":{"tags":"C"}}}`)
	call(t, a.Receive, `{"topic":"t","group":"g","filter":{"tags":"A"},"ordered":true}`)
	call(t, a.SendBatch, tagged)
	first := a.await("g")
	require.Equal(t, "a1", bodies(first))
	a.ack(first)
	require.Equal(t, "a7", bodies(a.await("g")))
}

func TestPauseAndResume(t *testing.T) {
	a := startJSON(t)
	a.send("t", 0, 1)
	call(t, a.CreateGroup, `{"topic":"t","name":"g","settings":{"paused":true}}`)
	waiting := a.poll(1)
	require.Empty(t, a.take("g"))
	call(t, a.UpdateGroup, `{"topic":"t","name":"g","settings":{"paused":false}}`)
	require.Equal(t, "0", bodies((<-waiting).response.GetMessages()))
}

func TestBroadcastConsumers(t *testing.T) {
	a := startJSON(t, silttest.WithoutAutoCreate())
	const receive = `{"topic":"t","group":"g","broadcast":%s,"maxMessages":9,"wait":%s}`
	refused(t, refusal.NotFound, `no topic "t"`, a.Receive, receive, "x", "0s")
	call(t, a.CreateTopic, `{"name":"t"}`)
	a.send("t", 0, 1)
	require.Empty(t, call(t, a.Receive, receive, "x", "0s").GetMessages())
	call(t, a.CreateGroup, `{"topic":"t","name":"g","settings":{"maxAttempts":2,"filter":{"tags":"A"},"paused":true}}`)
	require.Empty(t, call(t, a.Receive, receive, "y", "0s").GetMessages())

	call(t, a.SendBatch, tagged)
	require.Equal(t, "a1 b5 a7 bare", bodies(call(t, a.Receive, receive, "x", "60s").GetMessages()))
	require.Equal(t, "a1 a7", bodies(call(t, a.Receive, receive, "y", "60s").GetMessages()))
	settings := a.group("t", "g@y").GetSettings()
	require.Equal(t, []any{uint32(2), time.Hour, "t.g.dlq"}, []any{settings.GetMaxAttempts(), settings.GetIdleExpiry().AsDuration(), settings.GetDeadLetterTopic()})

	call(t, a.Receive, `{"topic":"t","group":"g","broadcast":"z"}`)
	call(t, a.Receive, `{"topic":"t","group":"g","broadcast":"z","idleExpiry":"0.100s"}`)
	require.Eventually(t, func() bool { return a.group("t", "g@z") == nil }, time.Minute, 20*time.Millisecond)
	require.NotNil(t, a.group("t", "g@x"))
}

func TestASequentialStreamLearnsWhichLeasesFollowItsRelease(t *testing.T) {
	a := startJSON(t)
	call(t, a.SendBatch, `{"topic":"t","messages":[{"text":"1","orderKey":"k"},{"text":"2","orderKey":"k"}]}`)
	require.Equal(t, "1", bodies(a.await("one at a time")))

	stream := a.subscribe(`{"subscription":{"topic":"t","group":"g","sequential":true},"creditMessages":2}`)
	next := func() (messages []*siltv1.StoredMessage, afterSerial uint64) {
		for len(messages) < 2 {
			response := must(stream.Receive())(t)
			messages = append(messages, response.GetMessages()...)
			for _, lease := range response.GetLeases() {
				afterSerial = lease.GetAfterSerial()
			}
		}
		require.Equal(t, "1 2", bodies(messages))
		return messages, afterSerial
	}
	held, _ := next()
	require.NoError(t, stream.Send(parse[siltv1.ReceiveStreamRequest](t,
		`{"releases":[{"receipts":%s},{"receipts":%s,"unseen":true}],"serial":4,"creditMessages":2}`, receipts(held[:1]), receipts(held[1:]))))
	again, afterSerial := next()
	require.EqualValues(t, 4, afterSerial)
	require.Equal(t, []uint32{2, 1}, []uint32{again[0].GetAttempt(), again[1].GetAttempt()})
}
