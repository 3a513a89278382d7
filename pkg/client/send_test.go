package client_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

func TestMessagesArriveAsSent(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	messages := []client.Message{
		{},
		{Body: []byte{0, 0xff, '\r', '\n'}},
		{ID: "编号-1", Tag: "已创建", Keys: []string{"甲", "乙"}, Body: []byte("你好"), Properties: map[string]any{
			"地区": "华东", "count": int64(-3), "price": 1.5, "paid": true, "raw": []byte{0xff},
		}},
		{Tag: "no body"},
	}
	before := time.Now().Add(-time.Second)
	results, err := c.SendBatch(ctx, "订单", messages)
	require.NoError(t, err)
	require.Equal(t, "编号-1", results[2].ID())

	records := readAll(t, c, "订单")
	deliveries, err := c.Receive(ctx, "订单", "计费", client.WithMaxMessages(10))
	require.NoError(t, err)
	require.Len(t, records, len(messages))
	require.Len(t, deliveries, len(messages))
	for i, sent := range messages {
		for _, got := range []client.Record{records[i], deliveries[i].Record} {
			assert.Equal(t, string(sent.Body), string(got.Body))
			assert.Equal(t, sent.Tag, got.Tag())
			assert.Equal(t, sent.Keys, got.Keys())
			assert.Equal(t, sent.Properties, got.Properties())
			assert.NotEmpty(t, got.ID())
			assert.Equal(t, results[i].ID(), got.ID())
			assert.EqualValues(t, i, got.Offset)
			assert.WithinRange(t, got.Time(), before, time.Now().Add(time.Second))
		}
	}
}

func TestConcurrentSendsEachLearnTheirPlace(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	createTopic(t, c, 3)
	const senders, each = 64, 20
	results := make([]client.Result, senders*each)
	var sending errgroup.Group
	for sender := range senders {
		sending.Go(func() (err error) {
			for i := sender * each; i < (sender+1)*each && err == nil; i++ {
				results[i], err = c.Send(ctx, topic, numbered(i, 0))
			}
			return err
		})
	}
	require.NoError(t, sending.Wait())

	ids, queues := map[string]bool{}, map[uint32]bool{}
	for _, record := range readAll(t, c, topic) {
		result := results[numberOf(record.Body)]
		require.Equal(t, []any{record.Queue, record.Offset, record.ID()}, []any{result.Queue, result.Offset, result.ID()})
		ids[record.ID()], queues[record.Queue] = true, true
	}
	require.Len(t, ids, len(results))
	require.Len(t, queues, 3, "batches take turns over the queues")
}

func TestCallbacksRunInOrderBeforeFlushReturns(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	createTopic(t, c, 3)
	var want, got []int
	ids := map[int]string{}
	body := make([]byte, 0, 100)
	for i := range 30_000 {
		message := client.Message{Body: append(body, numbered(i, 100).Body...)}
		if i%100 == 0 {
			message.ID = fmt.Sprint("own-", i)
		}
		if i%7 == 0 {
			require.NoError(t, c.SendOneWay(ctx, topic, message))
			continue
		}
		want = append(want, i)
		require.NoError(t, c.SendAsync(ctx, topic, message, func(result client.Result, err error) {
			assert.NoError(t, err)
			got, ids[i] = append(got, i), result.ID()
		}))
	}
	require.NoError(t, c.Flush(ctx))
	requireSequence(t, want, got)

	records := readAll(t, c, topic)
	require.Len(t, records, 30_000)
	for _, record := range records {
		if number := numberOf(record.Body); number%7 != 0 {
			require.Equal(t, record.ID(), ids[number])
		}
	}
}

func TestSendBatchSplitsAndKeepsToOneQueue(t *testing.T) {
	for name, shape := range map[string]struct{ count, size int }{
		"more than a batch holds": {2*batch.MaxMessages + 1, 0},
		"more than may be queued": {80, 300 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			c := silttest.Start(t).Client()
			createTopic(t, c, 2)
			results := sendNumbers(t, c, 0, shape.count, shape.size)
			require.Len(t, results, shape.count)
			var offsets []int
			for _, result := range results {
				offsets = append(offsets, int(result.Offset))
			}
			requireSequence(t, numbers(0, shape.count), offsets)
			requireSequence(t, numbers(0, shape.count), readNumbers(t, c, client.OnQueue(results[0].Queue)))
		})
	}
}

func TestEmptyBodiesFillBatchesByCount(t *testing.T) {
	c := silttest.Start(t).Client()
	results, err := c.SendBatch(testContext(t), topic, make([]client.Message, batch.MaxMessages+1))
	require.NoError(t, err)
	require.EqualValues(t, batch.MaxMessages, results[batch.MaxMessages].Offset)

	results, err = c.SendBatch(testContext(t), topic, nil)
	require.NoError(t, err)
	require.Empty(t, results)
}

func TestBadMessageFailsAlone(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t, silttest.WithMaxBodyBytes(2000)).Client()
	cases := []struct {
		message client.Message
		kind    error
		text    string
	}{
		{client.Message{Body: make([]byte, 2001)}, client.ErrTooLarge, "limit of 2000 bytes"},
		{client.Message{Tag: strings.Repeat("x", 256)}, client.ErrTooLarge, "limit of 255 bytes"},
		{client.Message{Properties: map[string]any{"big": make([]byte, 64<<10)}}, client.ErrTooLarge, "limit of 65536 bytes"},
		{client.Message{Properties: map[string]any{"when": time.Time{}}}, client.ErrInvalid, `"when"`},
		{client.Message{Keys: []string{"\xff"}}, client.ErrInvalid, "UTF-8"},
	}
	for i, bad := range cases {
		require.NoError(t, c.SendOneWay(ctx, topic, numbered(i, 2000)))
		err := c.SendAsync(ctx, topic, bad.message, func(client.Result, error) { t.Error("a refused message has no callback") })
		require.ErrorIs(t, err, bad.kind)
		require.ErrorContains(t, err, bad.text)

		results, err := c.SendBatch(ctx, topic, []client.Message{numbered(99, 0), bad.message})
		require.ErrorIs(t, err, bad.kind)
		require.ErrorContains(t, err, "message 1")
		require.Empty(t, results)
	}
	require.NoError(t, c.Flush(ctx))
	require.Equal(t, numbers(0, len(cases)), readNumbers(t, c))
}

func TestBodyLargerThanEveryBuffer(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t, silttest.WithMaxBodyBytes(20<<20)).Client()
	messages := []client.Message{numbered(0, 0), {Body: bytes.Repeat([]byte("large"), 4<<20), Tag: "large"}, numbered(2, 0)}
	_, err := c.SendBatch(ctx, topic, messages)
	require.NoError(t, err)

	records, deliveries := readAll(t, c, topic), takeAtLeast(t, subscribe(t, c), 3)
	for i, sent := range messages {
		require.True(t, bytes.Equal(sent.Body, records[i].Body))
		require.True(t, bytes.Equal(sent.Body, deliveries[i].Body))
	}
}

func TestManyTopicsTakeTurns(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	const topics, rounds = 100, 200
	for i := range topics * rounds {
		require.NoError(t, c.SendOneWay(ctx, fmt.Sprint("topic-", i%topics), numbered(i, 0)))
	}
	require.NoError(t, c.Flush(ctx))
	for first := range topics {
		records := readAll(t, c, fmt.Sprint("topic-", first))
		require.Len(t, records, rounds)
		for round, record := range records {
			require.Equal(t, round*topics+first, numberOf(record.Body))
		}
	}
}

func TestCallbackMaySendWhileEverythingIsFull(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	const count = 200_000
	var forwarded, accepted atomic.Int64
	done := func(_ client.Result, err error) {
		if err == nil {
			forwarded.Add(1)
		}
	}
	resume := make(chan struct{})
	require.NoError(t, c.SendAsync(ctx, topic, client.Message{}, func(client.Result, error) {
		<-resume
		_, err := c.Send(ctx, "copies", client.Message{})
		assert.NoError(t, err)
		for range 20 {
			assert.NoError(t, c.SendAsync(ctx, "copies", client.Message{Body: make([]byte, 1<<20)}, done))
		}
	}))

	// With the first callback stuck, the others pile up until SendAsync blocks.
	for body := make([]byte, 200); accepted.Load() < count; accepted.Add(1) {
		brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		err := c.SendAsync(brief, topic, client.Message{Body: body}, done)
		cancel()
		if err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			break
		}
	}
	assert.Less(t, accepted.Load(), int64(count))
	close(resume)
	require.NoError(t, c.Flush(ctx))
	require.NoError(t, c.Flush(ctx), "the second waits for what the callback sent")
	require.Equal(t, accepted.Load()+20, forwarded.Load())
}

func TestSenderNoticesMoreQueuesAndAHigherLimit(t *testing.T) {
	server := silttest.Start(t, silttest.WithMaxBodyBytes(10))
	silt, large := server.Client(), client.Message{Body: make([]byte, 11)}
	_, err := silt.Send(t.Context(), "t", large)
	require.ErrorIs(t, err, client.ErrTooLarge)

	server.Restart(silttest.WithMaxBodyBytes(11))
	_, err = silt.Admin().DeleteTopic(t.Context(), &siltv1.DeleteTopicRequest{Name: "t"})
	require.NoError(t, err)
	_, err = silt.Admin().CreateTopic(t.Context(), &siltv1.CreateTopicRequest{Name: "t", Queues: 4})
	require.NoError(t, err)
	queues := map[uint32]bool{}
	for range 8 {
		result, err := silt.Send(t.Context(), "t", large)
		require.NoError(t, err)
		queues[result.Queue] = true
	}
	require.Len(t, queues, 4)
}
