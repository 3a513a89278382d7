package frontend_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

func TestLookupInBothTiers(t *testing.T) {
	a := startJSON(t, silttest.WithHotBytes(0))
	sent := call(t, a.SendBatch, `{"topic":"t","messages":[{"text":"a","keys":["k"]},{"text":"b","id":"own"},{"text":"c","orderKey":"k"}]}`)
	between := time.Now()
	call(t, a.Send, `{"topic":"t","message":{"text":"d","keys":["x","k"]}}`)
	delayed := call(t, a.Send, `{"topic":"t","message":{"text":"later","keys":["k"],"delay":"3600s"}}`)
	held := a.take("g")
	a.ack(held[:1])
	call(t, a.CreateGroup, `{"topic":"t","name":"late","fromLatest":true}`)

	find := func(request string, args ...any) string {
		return bodies(messagesOf(call(t, a.Lookup, request, args...).GetFound()))
	}
	for range 2 {
		require.Equal(t, "a", find(`{"topic":"t","id":%s}`, sent.GetIds()[0]))
		require.Equal(t, "b", find(`{"topic":"t","id":"own"}`))
		require.Equal(t, "a c d later", find(`{"topic":"t","key":"k"}`))
		require.Equal(t, "a c", find(`{"topic":"t","key":"k","until":%s}`, between))
		require.Equal(t, "d later", find(`{"topic":"t","key":"k","since":%s}`, between))
		require.Equal(t, "c", find(`{"position":%s}`, held[2].GetPosition()))
		require.Equal(t, "d", find(`{"topic":"t","place":{"offset":3}}`))
		require.Empty(t, find(`{"topic":"t","id":"nothing"}`))
		call(t, a.Offload, `{}`)
		a.server.Restart()
	}

	found := call(t, a.Lookup, `{"topic":"t","key":"k"}`).GetFound()
	require.Equal(t, []any{"t", "a", held[0].GetPosition()}, []any{found[0].GetTopic(), found[0].GetMessage().GetMessage().GetText(), found[0].GetMessage().GetPosition()})
	var fates []string
	for _, fate := range append(found[0].GetFates(), found[1].GetFates()[0]) {
		fates = append(fates, fate.GetGroup()+" "+fate.GetState().String())
	}
	require.Equal(t, []string{"g STATE_ACKED", "late STATE_SKIPPED", "g STATE_LEASED"}, fates)
	waiting := found[3].GetMessage()
	require.Equal(t, []any{delayed.GetRecallHandle(), delayed.GetId(), delayed.GetDue().AsTime()},
		[]any{found[3].GetRecallHandle(), waiting.GetMessage().GetId(), waiting.GetMessage().GetDue().AsTime()})
	require.Nil(t, waiting.Offset)

	var paged []*siltv1.Found
	for token := ""; paged == nil || token != ""; {
		page := call(t, a.Lookup, `{"topic":"t","key":"k","pageSize":1,"pageToken":%s}`, token)
		require.LessOrEqual(t, len(page.GetFound()), 1)
		paged, token = append(paged, page.GetFound()...), page.GetNextPageToken()
	}
	require.Equal(t, "a c d later", bodies(messagesOf(paged)))
}

func TestLookupRefusals(t *testing.T) {
	a := startJSON(t)
	position := call(t, a.Send, `{"topic":"t","message":{}}`).GetPosition()
	a.send("other", 0, 1)
	for _, request := range []string{`{"namespace":"n","position":%s}`, `{"topic":"other","position":%s}`} {
		refused(t, refusal.NotFound, "no message at position", a.Lookup, request, position)
	}
	for _, absent := range []uint64{0, position + 1, 1<<64 - 1} {
		refused(t, refusal.NotFound, "no message", a.Lookup, `{"position":%s}`, absent)
	}
	for _, place := range []string{`{"offset":1}`, `{"offset":"18446744073709551615"}`} {
		refused(t, refusal.NotFound, "no message at offset", a.Lookup, `{"topic":"t","place":`+place+`}`)
	}
	refused(t, refusal.NotFound, "no queue 1024", a.Lookup, `{"topic":"t","place":{"queue":1024}}`)
	for request, cause := range map[string]string{
		`{"topic":"t"}`: "give the id", `{"topic":"t","id":""}`: "give the id", `{"id":"x"}`: "topic name is empty",
		`{"topic":"t","place":{"queue":4000000000}}`: "no queue", `{"topic":"t","key":"k","pageToken":"x"}`: "page token",
		`{"topic":"t","place":{},"since":"2020-01-01T00:00:00Z"}`:                               "only with an id or a key",
		`{"topic":"t","key":"k","since":"2021-01-01T00:00:00Z","until":"2020-01-01T00:00:00Z"}`: "before since",
	} {
		refused(t, refusal.Invalid, cause, a.Lookup, request)
	}
	refused(t, refusal.TooLarge, "255", a.Lookup, `{"topic":"t","key":%s}`, strings.Repeat("k", 256))

	call(t, a.Send, `{"topic":"t","producerGroup":"p","message":{"id":"half"}}`)
	require.Empty(t, call(t, a.Lookup, `{"topic":"t","id":"half"}`).GetFound())
	call(t, a.UpdateTopic, `{"name":"t","settings":{"checkAfter":"0.100s"}}`)
	check := call(t, a.Receive, `{"topic":"t","group":"p","checkBacks":true,"packed":true,"wait":"60s"}`).GetLeases()[0]
	refused(t, refusal.NotFound, "no message", a.Lookup, `{"position":%s}`, check.GetPosition())
}
