package frontend_test

import (
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

func (a *api) readFrom(from *siltv1.Selection) (string, error) {
	response, err := a.Read(a.t.Context(), &siltv1.ReadRequest{Topic: "t", From: from})
	return bodies(response.GetMessages()), err
}

func fromOffset(offset uint64) *siltv1.Selection {
	return &siltv1.Selection{Start: &siltv1.Selection_Offset{Offset: offset}}
}

func fromTime(at time.Time) *siltv1.Selection {
	return &siltv1.Selection{Start: &siltv1.Selection_Time{Time: timestamppb.New(at)}}
}

func TestReadByOffsetAndTimeInBothTiers(t *testing.T) {
	a := start(t, connect.WithGRPC(), silttest.WithHotBytes(0))
	for i := 0; i < 6; i += 2 {
		a.send("t", i, i+2)
	}
	second := must(a.Read(t.Context(), &siltv1.ReadRequest{Topic: "t"}))(t).GetMessages()[2].GetTime().AsTime()
	check := func() {
		for from, want := range map[*siltv1.Selection]string{
			nil: "0 1 2 3 4 5", fromOffset(3): "3 4 5", fromOffset(6): "", fromTime(second): "2 3 4 5", fromTime(second.Add(1)): "4 5",
			fromTime(time.Date(1, 1, 1, 0, 0, 0, 0, time.UTC)): "0 1 2 3 4 5", fromTime(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)): "",
		} {
			require.Equal(t, want, must(a.readFrom(from))(t), from)
		}
		_, err := a.readFrom(fromOffset(7))
		requireRefusal(t, err, refusal.OutOfRange, "past the end")
	}
	check()
	must(a.Offload(t.Context(), &siltv1.OffloadRequest{}))(t)
	require.Eventually(t, func() bool {
		check()
		return must(a.GetStatus(t.Context(), &siltv1.GetStatusRequest{}))(t).GetColdReadBytes() > 0
	}, time.Minute, time.Millisecond)
	check()
}

func TestPagesCoverEveryQueueOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, a *api) {
		must(a.CreateTopic(t.Context(), &siltv1.CreateTopicRequest{Name: "t", Queues: 3}))(t)
		a.send("t", 0, 5)
		a.send("t", 5, 9)
		request, seen := &siltv1.ReadRequest{Topic: "t", MaxMessages: 2}, map[string]int{}
		for range 5 {
			page := must(a.Read(t.Context(), request))(t)
			for i := range page.GetMessages() {
				seen[bodies(page.GetMessages()[i:i+1])]++
			}
			request.Cursor = page.GetCursor()
		}
		require.Len(t, seen, 9)
		require.Empty(t, must(a.Read(t.Context(), request))(t).GetMessages())

		must(a.DeleteTopic(t.Context(), &siltv1.DeleteTopicRequest{Name: "t"}))(t)
		a.send("t", 0, 20)
		_, err := a.Read(t.Context(), request)
		requireRefusal(t, err, refusal.NotFound, "deleted")
	})
}

func TestABusyQueueDoesNotKeepPagesFromTheOthers(t *testing.T) {
	a := start(t, connect.WithGRPC())
	must(a.CreateTopic(t.Context(), &siltv1.CreateTopicRequest{Name: "t", Queues: 2}))(t)
	must(a.SendBatch(t.Context(), &siltv1.SendBatchRequest{Topic: "t", Queue: new(uint32(0)), Messages: numbered(0, 10)}))(t)
	must(a.SendBatch(t.Context(), &siltv1.SendBatchRequest{Topic: "t", Queue: new(uint32(1)), Messages: numbered(10, 12)}))(t)
	request := &siltv1.ReadRequest{Topic: "t", MaxMessages: 2}
	for _, want := range []string{"0 1", "10 11", "2 3"} {
		page := must(a.Read(t.Context(), request))(t)
		require.Equal(t, want, bodies(page.GetMessages()))
		request.Cursor = page.GetCursor()
	}
}

func TestReadStreamFollows(t *testing.T) {
	eachProtocol(t, func(t *testing.T, a *api) {
		a.send("t", 0, 2)
		latest := &siltv1.Selection{Start: &siltv1.Selection_Latest{Latest: true}}
		stream := must(a.ReadStream(t.Context(), &siltv1.ReadStreamRequest{Topic: "t", From: latest, Follow: true, MaxMessages: 3}))(t)
		require.True(t, stream.Receive())
		for _, step := range []struct {
			from, to int
			want     string
		}{{2, 4, "2 3"}, {4, 9, "4"}} {
			a.send("t", step.from, step.to)
			require.True(t, stream.Receive())
			require.Equal(t, step.want, bodies(stream.Msg().GetMessages()))
		}
		require.False(t, stream.Receive())
		require.NoError(t, stream.Err())
	})
}

func TestPlainStreamsSplitLargeBatches(t *testing.T) {
	a := start(t, connect.WithClientOptions(connect.WithGRPC(), connect.WithReadMaxBytes(4<<20)))
	const count = 60_000
	a.send("t", 0, count)
	var read, received []*siltv1.StoredMessage
	reading := must(a.ReadStream(t.Context(), &siltv1.ReadStreamRequest{Topic: "t"}))(t)
	for reading.Receive() {
		read = append(read, reading.Msg().GetMessages()...)
	}
	require.NoError(t, reading.Err())
	require.Len(t, read, count)

	receiving := must(a.ReceiveStream(t.Context()))(t)
	require.NoError(t, receiving.Send(&siltv1.ReceiveStreamRequest{Subscription: &siltv1.Subscription{Topic: "t", Group: "g"}, CreditMessages: count}))
	for len(received) < count {
		received = append(received, must(receiving.Receive())(t).GetMessages()...)
	}
	require.NoError(t, receiving.CloseRequest())
	require.Equal(t, bodies(read), bodies(received))
}

func TestReadingWhatRetentionRemovedIsAnError(t *testing.T) {
	a := start(t, connect.WithGRPC())
	must(a.CreateTopic(t.Context(), &siltv1.CreateTopicRequest{Name: "t", Settings: &siltv1.TopicSettings{Retention: durationpb.New(0)}}))(t)
	a.send("t", 0, 2)
	a.send("t", 2, 4)
	cursor := must(a.Read(t.Context(), &siltv1.ReadRequest{Topic: "t", MaxMessages: 1}))(t).GetCursor()
	got := must(a.Receive(t.Context(), &siltv1.ReceiveRequest{Topic: "t", Group: "g", MaxMessages: 3}))(t).GetMessages()
	must(a.Ack(t.Context(), &siltv1.AckRequest{Receipts: receipts(got)}))(t)

	require.Eventually(t, func() bool {
		left, _ := a.readFrom(nil)
		return left == "2 3"
	}, time.Minute, 10*time.Millisecond)
	_, err := a.readFrom(fromOffset(1))
	requireRefusal(t, err, refusal.OutOfRange, "the earliest is 2")
	_, err = a.Read(t.Context(), &siltv1.ReadRequest{Topic: "t", Cursor: cursor})
	requireRefusal(t, err, refusal.OutOfRange, "the earliest is 2")
}
