package frontend_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

func TestTheFirstDecisionWins(t *testing.T) {
	a := startJSON(t, silttest.WithoutAutoCreate())
	const half = `{"topic":"t","producerGroup":"p","messages":[{"text":"kept","tag":"A"},{"text":"dropped"},{"text":"late"}]}`
	refused(t, refusal.NotFound, `no topic "t"`, a.SendBatch, half)
	call(t, a.CreateTopic, `{"name":"t"}`)
	call(t, a.CreateGroup, `{"topic":"t","name":"g"}`)
	sent := call(t, a.SendBatch, half)
	require.Nil(t, sent.GetTransactions())
	results := sent.GetResults()
	kept, dropped, late := results[0].GetTransaction(), results[1].GetTransaction(), results[2].GetTransaction()
	require.Nil(t, results[0].Offset)
	require.Empty(t, a.take("g"))
	require.EqualValues(t, 3, a.topic().GetOpenTransactions())
	refused(t, refusal.Invalid, "", a.Ack, `{"receipts":[%s]}`, kept)

	for range 2 {
		call(t, a.Commit, `{"receipts":[%s]}`, kept)
		call(t, a.Rollback, `{"receipts":[%s]}`, dropped)
	}
	refused(t, refusal.Conflict, "", a.Rollback, `{"receipts":[%s]}`, kept)
	refused(t, refusal.Conflict, "", a.Commit, `{"receipts":[%s,%s]}`, dropped, late)
	got := a.take("g")
	require.Equal(t, "kept late", bodies(got))
	require.Equal(t, results[0].GetId(), got[0].GetMessage().GetId())
	require.Zero(t, a.topic().GetOpenTransactions())

	refused(t, refusal.Invalid, "", a.Commit, `{"receipts":%s}`, receipts(got))
	refused(t, refusal.Invalid, "no receipts", a.Commit, `{}`)
	refused(t, refusal.Invalid, "not a receipt", a.Rollback, `{"receipts":["x"]}`)
	refused(t, refusal.Invalid, "cannot name a queue", a.Send, `{"topic":"t","producerGroup":"p","queue":0,"message":{}}`)
	refused(t, refusal.Invalid, "producer group name", a.Send, `{"topic":"t","producerGroup":"p\n","message":{}}`)
}

func TestAnUndecidedTransactionIsCheckedAndThenParked(t *testing.T) {
	a := startJSON(t)
	call(t, a.CreateTopic, `{"name":"t","settings":{"checkAfter":"0.100s","checkInterval":"0.100s","maxChecks":2}}`)
	sent := call(t, a.Send, `{"topic":"t","producerGroup":"p","message":{"text":"unsure"}}`)
	call(t, a.Send, `{"topic":"t","producerGroup":"absent","message":{"text":"unasked"}}`)
	for check := range uint32(2) {
		asked := call(t, a.Receive, `{"topic":"t","group":"p","checkBacks":true,"wait":"60s"}`).GetMessages()
		require.Equal(t, "unsure", bodies(asked))
		require.Equal(t, []any{sent.GetId(), check + 1}, []any{asked[0].GetMessage().GetId(), asked[0].GetAttempt()})
		require.Nil(t, asked[0].Offset)
		call(t, a.Release, `{"receipts":%s,"backoff":true}`, receipts(asked))
	}
	require.Eventually(t, func() bool { return a.topic().GetParkedTransactions() == 1 }, time.Minute, 10*time.Millisecond)

	parked := call(t, a.ListTransactions, `{"topic":"t","onlyParked":true}`).GetTransactions()
	require.Len(t, parked, 1)
	half := parked[0].GetMessage()
	require.Equal(t, []any{"p", true, "unsure", uint32(2)}, []any{parked[0].GetProducerGroup(), parked[0].GetParked(), half.GetMessage().GetText(), half.GetAttempt()})
	call(t, a.Commit, `{"receipts":[%s]}`, half.GetReceipt())
	require.Equal(t, "unsure", bodies(a.take("g")))
}

func TestControlsOfAHalfMessageTakeEffectAtCommit(t *testing.T) {
	a := startJSON(t)
	refused(t, refusal.Invalid, "366 days", a.Send, `{"topic":"t","producerGroup":"p","message":{"due":"9999-01-01T00:00:00Z"}}`)
	results := call(t, a.SendBatch, `{"topic":"t","producerGroup":"p","messages":[{"text":"later","delay":"3600s"},
		{"text":"second","dedupId":"d"},{"text":"urgent","priority":2}]}`).GetResults()
	require.False(t, call(t, a.Send, `{"topic":"t","message":{"text":"first","dedupId":"d"}}`).GetDuplicate())
	open := messagesOf(call(t, a.ListTransactions, `{"topic":"t"}`).GetTransactions())
	require.Equal(t, time.Hour, open[0].GetMessage().GetDelay().AsDuration())
	require.Equal(t, results[0].GetId(), open[0].GetMessage().GetId())

	call(t, a.Commit, `{"receipts":%s}`, receipts(open))
	require.Equal(t, "urgent first", bodies(a.gather("g", 2)))
	require.Empty(t, a.take("g"))
	require.EqualValues(t, 1, a.topic().GetDelayed())
}

func TestTransactionsArePagedByProducerGroup(t *testing.T) {
	a := startJSON(t)
	for i, group := range []string{"b", "a", "c"} {
		must(a.SendBatch(t.Context(), &siltv1.SendBatchRequest{Topic: "t", ProducerGroup: group, Messages: numbered(3*i, 3*i+3)}))(t)
	}
	for size, want := range map[int][]string{2: {"3 4", "5 0", "1 2", "6 7", "8"}, 3: {"3 4 5", "0 1 2", "6 7 8"}} {
		var pages []string
		for token := ""; pages == nil || token != ""; {
			page := call(t, a.ListTransactions, `{"topic":"t","pageSize":%s,"pageToken":%s}`, size, token)
			pages, token = append(pages, bodies(messagesOf(page.GetTransactions()))), page.GetNextPageToken()
		}
		require.Equal(t, want, pages)
	}
	refused(t, refusal.Invalid, "page token", a.ListTransactions, `{"topic":"t","pageToken":"AAAA"}`)
}

func TestHalfMessagesAreHiddenAndGoWithTheirTopic(t *testing.T) {
	a := startJSON(t)
	sent := call(t, a.Send, `{"topic":"t","producerGroup":"p","message":{}}`)
	require.Len(t, call(t, a.ListTopics, `{}`).GetTopics(), 1)
	require.Empty(t, call(t, a.ListGroups, `{}`).GetGroups())

	const hidden, cause = `{"namespace":"\u00001"`, "control character"
	refused(t, refusal.Invalid, cause, a.ListTopics, hidden+`}`)
	refused(t, refusal.Invalid, cause, a.ListGroups, hidden+`}`)
	refused(t, refusal.Invalid, cause, a.CreateTopic, hidden+`,"name":"p"}`)
	refused(t, refusal.Invalid, cause, a.DeleteTopic, hidden+`,"name":"p"}`)
	refused(t, refusal.Invalid, cause, a.Read, hidden+`,"topic":"p"}`)
	refused(t, refusal.Invalid, cause, a.Send, hidden+`,"topic":"p","message":{}}`)

	call(t, a.DeleteTopic, `{"name":"t"}`)
	a.send("t", 0, 1)
	for range 2 {
		refused(t, refusal.NotFound, "deleted", a.Commit, `{"receipts":[%s]}`, sent.GetTransaction())
		require.Empty(t, call(t, a.ListTransactions, `{"topic":"t"}`).GetTransactions())
		a.server.Restart()
	}
}
