//go:build linux

package test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
)

const (
	queueService = "/silt.v1.QueueService/"
	adminService = "/silt.v1.AdminService/"
	healthCheck  = "/grpc.health.v1.Health/Check"
)

// reply has the JSON fields that the tests look at, of any response.
type reply struct {
	ID, Offset, Status, Confirmed string
	Messages                      []struct {
		Message         json.RawMessage
		Offset, Receipt string
		Attempt         int
	}
	Results []struct{ Stored struct{ Offset string } }
}

// caller makes a call with an outside program, and gives what that printed.
type caller func(procedure, request string) (string, error)

func (call caller) replies(t *testing.T, procedure, request string) (all []reply) {
	t.Helper()
	output, err := call(procedure, request)
	require.NoError(t, err, output)
	for decoder := json.NewDecoder(strings.NewReader(output)); decoder.More(); {
		all = append(all, nextReply(t, decoder))
	}
	require.NotEmpty(t, all)
	return all
}

func nextReply(t *testing.T, decoder *json.Decoder) (r reply) {
	t.Helper()
	require.NoError(t, decoder.Decode(&r))
	return r
}

func curlCaller(s *server) caller {
	curl := tool(s.t, "curl")
	return func(procedure, request string) (string, error) {
		output, err := command(bounded(s.t), curl, "--disable", "--silent", "--show-error", "--fail-with-body",
			"--header", "Content-Type: application/json", "--data", request, s.url()+procedure).CombinedOutput()
		return string(output), err
	}
}

// bufCurl has no schema but what reflection gives it.
func bufCurl(s *server, protocol, procedure, request string) *exec.Cmd {
	return command(bounded(s.t), tool(s.t, "buf"), "curl", "--protocol", protocol, "--http2-prior-knowledge", "--data", request, s.url()+procedure)
}

func bufCaller(s *server, protocol string) caller {
	return func(procedure, request string) (string, error) {
		output, err := bufCurl(s, protocol, procedure, request).CombinedOutput()
		return string(output), err
	}
}

// requireUnaryCalls sends, receives and acks. Bodies come back under bodyField, which differs between JSON and protobuf.
func requireUnaryCalls(s *server, call caller, bodyField string) {
	t := s.t
	const attributes = `"id": "单号-1", "tag": "已付", "keys": ["客户"], "properties": {"地区": "华东"}, "typedProperties": {"数量": {"intValue": "-3"}}`
	sent := call.replies(t, queueService+"Send", `{"topic": "订单", "message": {"text": "你好, world", `+attributes+`}}`)[0]
	require.Equal(t, reply{ID: "单号-1", Offset: "0"}, sent)
	call.replies(t, queueService+"SendBatch", `{"topic": "订单", "messages": [{"id": "binary", "body": "/wD+"}, {"id": "empty"}]}`)
	require.Equal(t, "你好, world\n\xff\x00\xfe\n\n", s.cliOutput("read", "订单"))

	received := call.replies(t, queueService+"Receive", `{"topic": "订单", "group": "结算", "maxMessages": 10, "wait": "30s", "lease": "600s"}`)[0].Messages
	require.Len(t, received, 3)
	require.JSONEq(t, "{"+bodyField+", "+attributes+"}", string(received[0].Message))
	require.JSONEq(t, `{"id": "binary", "body": "/wD+"}`, string(received[1].Message))
	call.replies(t, queueService+"Ack", fmt.Sprintf(`{"receipts": [%q, %q]}`, received[0].Receipt, received[2].Receipt))
	call.replies(t, queueService+"Release", fmt.Sprintf(`{"receipts": [%q]}`, received[1].Receipt))
	require.Equal(t, 1, s.lag("订单", "结算"))
	again := call.replies(t, queueService+"Receive", `{"topic": "订单", "group": "结算", "maxMessages": 10, "wait": "30s"}`)[0].Messages
	require.Len(t, again, 1)
	require.Equal(t, "1", again[0].Offset)
	require.Equal(t, 2, again[0].Attempt)

	output, err := call(adminService+"GetTopic", `{"name": "没有"}`)
	require.Error(t, err)
	require.Contains(t, output, "not_found")
	require.Contains(t, output, "没有")
}

func TestCurlWithJSON(t *testing.T) {
	t.Parallel()
	s := startServer(t, nil)
	call := curlCaller(s)
	requireUnaryCalls(s, call, `"text": "你好, world"`)

	for _, request := range []string{`{"topic": "订单", "message": `, `{"topic": "订单", "message": {"txet": "lost"}}`} {
		output, err := call(queueService+"Send", request)
		require.Error(t, err, request)
		require.Contains(t, output, "invalid_argument")
	}
	require.EqualValues(t, 3, s.topic("订单").GetMessages())
}

func TestGRPCClient(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"grpc", "grpcweb"} {
		t.Run(protocol, func(t *testing.T) {
			s := startServer(t, nil)
			call := bufCaller(s, protocol)
			requireUnaryCalls(s, call, `"body": "5L2g5aW9LCB3b3JsZA=="`)
			requireSendAndReadStreams(t, call)
			requireReceiveStream(s, protocol)

			for _, request := range []string{`{}`, `{"service": "silt.v1.QueueService"}`} {
				require.Regexp(t, `^(SERVING_STATUS_)?SERVING$`, call.replies(t, healthCheck, request)[0].Status)
			}
			output, err := call(healthCheck, `{"service": "silt.v1.NoSuchService"}`)
			require.Error(t, err)
			require.Contains(t, output, "not_found")
		})
	}
}

func requireSendAndReadStreams(t *testing.T, call caller) {
	var stored, read []string
	for _, r := range call.replies(t, queueService+"SendStream", `
		{"batches": [{"topic": "stream", "messages": [{"id": "a", "text": "one"}, {"id": "b", "text": "two"}]}]}
		{"batches": [{"topic": "stream", "messages": [{"id": "c", "text": "six"}]}]}`) {
		for _, result := range r.Results {
			stored = append(stored, result.Stored.Offset)
		}
	}
	require.Equal(t, []string{"0", "2"}, stored)

	for _, r := range call.replies(t, queueService+"ReadStream", `{"topic": "stream", "from": {"offset": 1}}`) {
		for _, message := range r.Messages {
			read = append(read, string(message.Message))
		}
	}
	require.JSONEq(t, `[{"id": "b", "body": "dHdv"}, {"id": "c", "body": "c2l4"}]`, "["+strings.Join(read, ",")+"]")
}

// requireReceiveStream takes two of the three messages on a stream, and acks one of them on it.
func requireReceiveStream(s *server, protocol string) {
	t := s.t
	var stderr bytes.Buffer
	cmd := bufCurl(s, protocol, queueService+"ReceiveStream", "@-")
	cmd.Stderr = &stderr
	requests, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	replies := json.NewDecoder(stdout)

	fmt.Fprintln(requests, `{"subscription": {"topic": "stream", "group": "g", "lease": "600s"}, "creditMessages": 2}`)
	var got reply
	for len(got.Messages) < 2 {
		got.Messages = append(got.Messages, nextReply(t, replies).Messages...)
	}
	require.Len(t, got.Messages, 2)
	require.JSONEq(t, `{"id": "a", "body": "b25l"}`, string(got.Messages[0].Message))

	fmt.Fprintf(requests, `{"ack": {"receipts": [%q]}, "serial": 1}`+"\n", got.Messages[0].Receipt)
	require.Equal(t, reply{Confirmed: "1"}, nextReply(t, replies))
	require.NoError(t, requests.Close())
	_, err = io.Copy(io.Discard, stdout)
	require.NoError(t, err)
	require.NoError(t, cmd.Wait(), &stderr)

	require.Equal(t, []int{1, 2}, s.drain("stream", "g", func(t *testing.T, _ string, record *client.Record) {
		require.Equal(t, []string{"one", "two", "six"}[record.Offset], string(record.Body))
	}))
}
