package frontend_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/refusal"
)

func TestSeek(t *testing.T) {
	a := startJSON(t)
	a.send("t", 0, 2)
	a.send("t", 2, 4)
	call(t, a.Send, `{"topic":"t","message":{"text":"urgent","priority":1}}`)
	all := a.gather("g", 5)
	a.ack(all)
	for _, step := range [][2]string{
		{`{"offset":3}`, "3"}, {`{}`, "urgent 0 1 2 3"}, {`{"offset":4}`, ""}, {`{"queue":1025,"offset":0}`, "urgent"},
		{`{"time":"` + all[3].GetTime().AsTime().Format(time.RFC3339Nano) + `"}`, "urgent 2 3"}, {`{"latest":true}`, ""},
	} {
		moved := call(t, a.Seek, `{"topic":"t","name":"g","to":`+step[0]+`}`).GetGroup()
		got := append(a.gather("g", len(strings.Fields(step[1]))), a.take("g")...)
		require.Equal(t, step[1], bodies(got), step[0])
		require.EqualValues(t, len(got), moved.GetLag(), step[0])
		if len(got) > 0 {
			a.ack(got)
		}
	}
	refused(t, refusal.OutOfRange, "past the end", a.Seek, `{"topic":"t","name":"g","to":{"offset":5}}`)
	refused(t, refusal.OutOfRange, "past the end", a.Seek, `{"topic":"t","name":"g","to":{"queue":1025,"offset":2}}`)
	refused(t, refusal.Invalid, "no queue 1", a.Seek, `{"topic":"t","name":"g","to":{"queue":1}}`)
	refused(t, refusal.Invalid, "where to", a.Seek, `{"topic":"t","name":"g"}`)
	refused(t, refusal.NotFound, "no group", a.Seek, `{"topic":"t","name":"other","to":{}}`)
}

func TestSeekToLatestPassesRedrivenMessages(t *testing.T) {
	a := startJSON(t)
	a.send("t", 0, 1)
	a.reject("g", a.take("g"), 1)
	call(t, a.RedriveDeadLetters, `{"topic":"t","group":"g","all":true}`)
	require.EqualValues(t, 1, a.group("t", "g").GetLag())
	require.Zero(t, call(t, a.Seek, `{"topic":"t","name":"g","to":{"latest":true}}`).GetGroup().GetLag())
	require.Empty(t, a.take("g"))
}

func TestSeekVoidsWhatAStreamHolds(t *testing.T) {
	a := startJSON(t)
	a.send("t", 0, 2)
	stream := a.subscribe(`{"subscription":{"topic":"t","group":"g"},"creditMessages":10}`)
	held := must(stream.Receive())(t).GetMessages()
	call(t, a.Seek, `{"topic":"t","name":"g","to":{"offset":1}}`)
	require.NotZero(t, must(stream.Receive())(t).GetVoidBelow())
	require.Equal(t, "1", bodies(must(stream.Receive())(t).GetMessages()))
	a.ack(held)
	require.EqualValues(t, 1, a.group("t", "g").GetLag())
}
