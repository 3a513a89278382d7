package frontend_test

import (
	"io"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

var minute = durationpb.New(time.Minute)

type polled struct {
	response *siltv1.ReceiveResponse
	err      error
}

// poll starts a long poll, and returns once the group has that many members.
func (a *api) poll(members uint32) <-chan polled {
	done := make(chan polled, 1)
	go func() {
		response, err := a.Receive(a.t.Context(), &siltv1.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 10, Wait: minute})
		done <- polled{response, err}
	}()
	require.Eventually(a.t, func() bool { return a.group("t", "g").GetMembers() == members }, time.Minute, time.Millisecond)
	return done
}

func TestTenMessagesToTwoLongPollsGoFiveAndFive(t *testing.T) {
	eachProtocol(t, func(t *testing.T, a *api) {
		first, second := a.poll(1), a.poll(2)
		a.send("t", 0, 10)
		require.ElementsMatch(t, []string{"0 1 2 3 4", "5 6 7 8 9"}, []string{bodies((<-first).response.GetMessages()), bodies((<-second).response.GetMessages())})

		other := must(a.Receive(t.Context(), &siltv1.ReceiveRequest{Topic: "t", Group: "other", MaxMessages: 100}))(t)
		require.Len(t, other.GetMessages(), 10)
	})
}

func TestAckReleaseAndExtend(t *testing.T) {
	eachProtocol(t, func(t *testing.T, a *api) {
		a.send("t", 0, 4)
		request := &siltv1.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 10}
		held := receipts(must(a.Receive(t.Context(), request))(t).GetMessages())
		require.Empty(t, must(a.Receive(t.Context(), request))(t).GetMessages())

		must(a.Ack(t.Context(), &siltv1.AckRequest{Receipts: held[:1]}))(t)
		require.EqualValues(t, 1, must(a.Release(t.Context(), &siltv1.ReleaseRequest{Receipts: held[:2]}))(t).GetLost())
		again := must(a.Receive(t.Context(), request))(t).GetMessages()
		require.Equal(t, "1", bodies(again))
		require.True(t, again[0].GetRedelivered())
		require.EqualValues(t, 2, again[0].GetAttempt())

		must(a.Extend(t.Context(), &siltv1.ExtendRequest{Receipts: held[3:], Lease: durationpb.New(100 * time.Millisecond)}))(t)
		request.Wait = minute
		require.Equal(t, "3", bodies(must(a.Receive(t.Context(), request))(t).GetMessages()), "an unacked message comes back")

		must(a.Ack(t.Context(), &siltv1.AckRequest{Receipts: held}))(t)
		require.Zero(t, a.group("t", "g").GetLag())

		_, err := a.Ack(t.Context(), &siltv1.AckRequest{})
		requireRefusal(t, err, refusal.Invalid, "no receipts")
		must(a.DeleteGroup(t.Context(), &siltv1.DeleteGroupRequest{Topic: "t", Name: "g"}))(t)
		require.Len(t, must(a.Receive(t.Context(), request))(t).GetMessages(), 4)
		_, err = a.Ack(t.Context(), &siltv1.AckRequest{Receipts: held})
		requireRefusal(t, err, refusal.NotFound, "deleted")
	})
}

func TestReceiveStream(t *testing.T) {
	eachProtocol(t, func(t *testing.T, a *api) {
		a.send("t", 0, 5)
		stream := must(a.ReceiveStream(t.Context()))(t)
		require.NoError(t, stream.Send(&siltv1.ReceiveStreamRequest{Subscription: &siltv1.Subscription{Topic: "t", Group: "g"}, CreditMessages: 3}))
		require.Equal(t, 30*time.Second, must(stream.Receive())(t).GetLease().AsDuration())
		got := must(stream.Receive())(t).GetMessages()
		require.Equal(t, "0 1 2", bodies(got))

		require.NoError(t, stream.Send(&siltv1.ReceiveStreamRequest{Ack: &siltv1.AckRequest{Receipts: receipts(got[1:2])}, Serial: 7}))
		require.EqualValues(t, 7, must(stream.Receive())(t).GetConfirmed())
		require.NoError(t, stream.CloseRequest())
		_, err := stream.Receive()
		require.ErrorIs(t, err, io.EOF)

		rest := must(a.Receive(t.Context(), &siltv1.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 10}))(t)
		require.Equal(t, "0 2 3 4", bodies(rest.GetMessages()), "what the stream held is back at once")
		require.True(t, rest.GetMessages()[0].GetRedelivered())
	})
}

// The server plans by the usual size of a message, so large ones after many small ones are its hard case.
func TestCreditInBytesLeavesTheRestToOthers(t *testing.T) {
	a := start(t, connect.WithGRPC())
	a.send("t", 0, 50_000)
	must(a.CreateGroup(t.Context(), &siltv1.CreateGroupRequest{Topic: "t", Name: "g", FromLatest: true}))(t)
	for range 8 {
		must(a.Send(t.Context(), &siltv1.SendRequest{Topic: "t", Message: &siltv1.Message{Body: make([]byte, 1<<20)}}))(t)
	}
	stream := must(a.ReceiveStream(t.Context()))(t)
	defer func() { require.NoError(t, stream.CloseRequest()) }()
	require.NoError(t, stream.Send(&siltv1.ReceiveStreamRequest{Subscription: &siltv1.Subscription{Topic: "t", Group: "g"}, CreditMessages: 100, CreditBytes: 500_000}))
	must(stream.Receive())(t)
	require.Len(t, must(stream.Receive())(t).GetMessages(), 1)
	require.EqualValues(t, 1, a.group("t", "g").GetLeased())

	page := must(a.Receive(t.Context(), &siltv1.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 100}))(t).GetMessages()
	require.NotEmpty(t, page)
	require.Less(t, len(page), 3, "a response holds about 2 MiB")
	require.EqualValues(t, 1, page[0].GetAttempt())
	require.EqualValues(t, 1+len(page), a.group("t", "g").GetLeased())
}

func TestScatteredRetriesComeBackTogether(t *testing.T) {
	a := start(t, connect.WithGRPC())
	must(a.CreateTopic(t.Context(), &siltv1.CreateTopicRequest{Name: "t", Queues: 2}))(t)
	for i := 0; i < 4000; i += 1000 {
		a.send("t", i, i+1000)
	}
	request := &siltv1.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 4000}
	var failed []*siltv1.StoredMessage
	for i, message := range must(a.Receive(t.Context(), request))(t).GetMessages() {
		if i%3 == 0 {
			failed = append(failed, message)
		}
	}
	require.Len(t, failed, 1334)
	must(a.Release(t.Context(), &siltv1.ReleaseRequest{Receipts: receipts(failed)}))(t)
	require.EqualValues(t, len(failed), a.group("t", "g").GetDeliverable())
	require.Equal(t, bodies(failed), bodies(must(a.Receive(t.Context(), request))(t).GetMessages()))
	require.Zero(t, a.group("t", "g").GetDeliverable(), "what a finished poll holds is nobody else's to wait for")
}

func TestWaitingEndsWithTheTopicOrTheServer(t *testing.T) {
	a := start(t, connect.WithGRPC())
	waiting := a.poll(1)
	must(a.DeleteTopic(t.Context(), &siltv1.DeleteTopicRequest{Name: "t"}))(t)
	requireRefusal(t, (<-waiting).err, refusal.NotFound, "deleted")

	waiting = a.poll(1)
	sends := must(a.SendStream(t.Context()))(t)
	require.NoError(t, sends.Send(&siltv1.SendStreamRequest{}))
	must(sends.Receive())(t)
	a.server.Stop()
	requireRefusal(t, (<-waiting).err, refusal.Unavailable, "stopping")
	_, err := sends.Receive()
	requireRefusal(t, err, refusal.Unavailable, "stopping")
}
