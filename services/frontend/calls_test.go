package frontend_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

// The tests of the delivery features write their requests in JSON, as a user of curl does.

func startJSON(t *testing.T, options ...silttest.Option) *api {
	return start(t, connect.WithProtoJSON(), options...)
}

// parse puts each argument, as JSON, in the place of a %s.
func parse[Message any](t *testing.T, format string, args ...any) *Message {
	t.Helper()
	encoded := make([]any, len(args))
	for i, arg := range args {
		if message, ok := arg.(proto.Message); ok {
			encoded[i] = must(protojson.Marshal(message))(t)
		} else {
			encoded[i] = must(json.Marshal(arg))(t)
		}
	}
	message := new(Message)
	require.NoError(t, protojson.Unmarshal(fmt.Appendf(nil, format, encoded...), any(message).(proto.Message)))
	return message
}

type method[Request, Response any] = func(context.Context, *Request) (*Response, error)

func call[Request, Response any](t *testing.T, do method[Request, Response], request string, args ...any) *Response {
	t.Helper()
	return must(do(t.Context(), parse[Request](t, request, args...)))(t)
}

func refused[Request, Response any](t *testing.T, kind refusal.Kind, text string, do method[Request, Response], request string, args ...any) {
	t.Helper()
	_, err := do(t.Context(), parse[Request](t, request, args...))
	requireRefusal(t, err, kind, text)
}

// take gives what a group of topic t has now, and await waits until it has something.
func (a *api) take(group string) []*siltv1.StoredMessage {
	a.t.Helper()
	return call(a.t, a.Receive, `{"topic":"t","group":%s,"maxMessages":10000}`, group).GetMessages()
}

func (a *api) await(group string) []*siltv1.StoredMessage {
	a.t.Helper()
	messages := call(a.t, a.Receive, `{"topic":"t","group":%s,"maxMessages":10000,"wait":"60s"}`, group).GetMessages()
	require.NotEmpty(a.t, messages)
	return messages
}

// gather awaits that many messages.
func (a *api) gather(group string, count int) (messages []*siltv1.StoredMessage) {
	a.t.Helper()
	for len(messages) < count {
		messages = append(messages, a.await(group)...)
	}
	return messages
}

func (a *api) ack(messages []*siltv1.StoredMessage) {
	a.t.Helper()
	call(a.t, a.Ack, `{"receipts":%s}`, receipts(messages))
}

func (a *api) topic() *siltv1.Topic {
	a.t.Helper()
	return call(a.t, a.GetTopic, `{"name":"t"}`).GetTopic()
}

// subscribe gives a receive stream that has joined, and ends it with the test.
func (a *api) subscribe(first string) *connect.BidiStreamForClientSimple[siltv1.ReceiveStreamRequest, siltv1.ReceiveStreamResponse] {
	a.t.Helper()
	stream := must(a.ReceiveStream(a.t.Context()))(a.t)
	a.t.Cleanup(func() { _ = stream.CloseRequest() })
	require.NoError(a.t, stream.Send(parse[siltv1.ReceiveStreamRequest](a.t, first)))
	require.NotNil(a.t, must(stream.Receive())(a.t).GetLease())
	return stream
}

func messagesOf[Entry interface{ GetMessage() *siltv1.StoredMessage }](entries []Entry) (messages []*siltv1.StoredMessage) {
	for _, entry := range entries {
		messages = append(messages, entry.GetMessage())
	}
	return messages
}
