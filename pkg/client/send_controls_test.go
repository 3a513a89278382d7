package client_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

// everyWayToSend runs a test with each way to send that has results.
func everyWayToSend(t *testing.T, test func(t *testing.T, c *client.Client, send func(...client.Message) []client.Result)) {
	for name, sendAll := range map[string]func(*testing.T, *client.Client, ...client.Message) []client.Result{
		"SendBatch": send,
		"Send": func(t *testing.T, c *client.Client, messages ...client.Message) (results []client.Result) {
			for _, m := range messages {
				result, err := c.Send(testContext(t), topic, m)
				require.NoError(t, err)
				results = append(results, result)
			}
			return results
		},
		"SendAsync": func(t *testing.T, c *client.Client, messages ...client.Message) []client.Result {
			results := make([]client.Result, len(messages))
			for i, m := range messages {
				require.NoError(t, c.SendAsync(testContext(t), topic, m, func(result client.Result, _ error) { results[i] = result }))
			}
			require.NoError(t, c.Flush(testContext(t)))
			return results
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := silttest.Start(t).Client()
			test(t, c, func(messages ...client.Message) []client.Result { return sendAll(t, c, messages...) })
		})
	}
}

func TestResultsNameWhereEachMessageWent(t *testing.T) {
	everyWayToSend(t, func(t *testing.T, c *client.Client, send func(...client.Message) []client.Result) {
		createTopic(t, c, 3)
		var messages []client.Message
		for i := range 60 {
			m := numbered(i, 0)
			switch i % 6 {
			case 1:
				m.OrderKey = fmt.Sprint("key", i)
			case 2:
				m.DedupID, m.TTL = fmt.Sprint("dedup", i), time.Hour
			case 3:
				m.Priority = 1 + i%4
			case 4:
				m.ID, m.DedupID = fmt.Sprint("own", i), fmt.Sprint("dedup", i)
			}
			messages = append(messages, m)
		}
		results := send(messages...)
		require.Equal(t, "dedup2", results[2].ID())
		require.Equal(t, "own4", results[4].ID())

		records := readAll(t, c, topic)
		for _, delivery := range takeAtLeast(t, subscribe(t, c), len(messages)) {
			records = append(records, delivery.Record)
		}
		require.Len(t, records, 2*len(messages))
		for _, record := range records {
			m, result := messages[numberOf(record.Body)], results[numberOf(record.Body)]
			require.Equal(t, []any{result.ID(), result.Queue, result.Offset, result.Position}, []any{record.ID(), record.Queue, record.Offset, record.Position()})
			require.Equal(t, []any{m.OrderKey, m.DedupID, m.TTL, m.Priority}, []any{record.OrderKey(), record.DedupID(), record.TTL(), record.Priority()})
			require.False(t, result.Duplicate() || result.Delayed())
			require.Zero(t, record.Due())
			require.Nil(t, record.DeadLetter())

			response, err := c.Admin().Lookup(t.Context(), &siltv1.LookupRequest{By: &siltv1.LookupRequest_Position{Position: result.Position}})
			require.NoError(t, err)
			require.Equal(t, result.ID(), response.GetFound()[0].GetMessage().GetMessage().GetId())
		}
	})
}

func TestDuplicatesAreReportedAndNotStored(t *testing.T) {
	everyWayToSend(t, func(t *testing.T, c *client.Client, send func(...client.Message) []client.Result) {
		var messages []client.Message
		for i, id := range []string{"a", "b", "a", "", "b", "c"} {
			messages = append(messages, client.Message{Body: numbered(i, 0).Body, DedupID: id})
		}
		results := send(messages...)
		for i, duplicate := range []bool{false, false, true, false, true, false} {
			require.Equal(t, duplicate, results[i].Duplicate(), i)
		}
		require.Equal(t, "a", results[2].ID())
		require.EqualValues(t, 3, results[5].Offset)
		require.Equal(t, []int{0, 1, 3, 5}, readNumbers(t, c))
	})
}

func TestDelayedMessagesComeWhenDueUnlessRecalled(t *testing.T) {
	everyWayToSend(t, func(t *testing.T, c *client.Client, send func(...client.Message) []client.Result) {
		ctx, start := testContext(t), time.Now()
		tomorrow := start.Add(24 * time.Hour)
		results := send(client.Message{}, client.Message{Delay: time.Hour}, client.Message{Delay: 200 * time.Millisecond}, client.Message{Due: tomorrow})
		require.False(t, results[0].Delayed())
		require.Empty(t, results[0].RecallHandle())
		require.WithinRange(t, results[1].Due(), start.Add(time.Hour), time.Now().Add(time.Hour))
		require.True(t, results[3].Due().Equal(tomorrow))

		due := takeAtLeast(t, subscribe(t, c), 2)[1]
		require.False(t, time.Now().Before(results[2].Due()))
		require.Equal(t, results[2].ID(), due.ID())
		require.Equal(t, results[2].Due(), due.Due())
		require.ErrorIs(t, c.Recall(ctx, topic, results[2].RecallHandle()), client.ErrConflict)

		require.EqualValues(t, 2, topicState(t, c).GetDelayed())
		for _, result := range []client.Result{results[1], results[3], results[3]} {
			require.True(t, result.Delayed())
			require.NoError(t, c.Recall(ctx, topic, result.RecallHandle()))
		}
		require.Zero(t, topicState(t, c).GetDelayed())
		require.ErrorIs(t, c.Recall(ctx, topic, "nonsense"), client.ErrInvalid)
	})
}

func TestPriorityOvertakesAndExpiredMessagesAreSkipped(t *testing.T) {
	c := silttest.Start(t).Client()
	messages := []client.Message{numbered(0, 0), numbered(1, 0), numbered(2, 0), numbered(3, 0)}
	messages[0].TTL, messages[2].Priority, messages[3].Priority = time.Nanosecond, 1, 200
	send(t, c, messages...)
	require.Equal(t, []int{3, 2, 1}, numbersOf(takeAtLeast(t, subscribe(t, c), 3)))
}

func TestFollowGainsQueuesAndResumesThem(t *testing.T) {
	server := silttest.Start(t)
	p, c := startProxy(t, server), server.Client()
	sendNumbers(t, c, 0, 1, 0)
	var seen []int
	for record, err := range connect(t, p.address()).Read(testContext(t), topic, client.Follow(), client.WithMaxMessages(4)) {
		require.NoError(t, err)
		if seen = append(seen, numberOf(record.Body)); len(seen) == 2 {
			p.cut(forwarding)
		}
		send(t, c, client.Message{Body: numbered(len(seen), 0).Body, Priority: 7})
	}
	require.Equal(t, numbers(0, 4), seen)
}

func TestBadControlsAreRefusedByTheCall(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	for text, m := range map[string]client.Message{
		"priority 256": {Priority: 256}, "priority -1": {Priority: -1}, "delay of": {Delay: -time.Second}, "ttl of": {TTL: -time.Second},
		"both a delay": {Delay: time.Second, Due: time.Now()}, "both a priority": {Priority: 1, OrderKey: "k"}, "UTF-8": {OrderKey: "\xff"},
		"366 days": {Due: time.Now().AddDate(2, 0, 0)},
	} {
		err := c.SendOneWay(ctx, topic, m)
		require.ErrorIs(t, err, client.ErrInvalid, text)
		require.ErrorContains(t, err, text)
	}
}

func TestFullTopicFailsOnlyWhatDidNotFit(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	configureTopic(t, c, &siltv1.TopicSettings{MaxLength: proto.Uint64(5)})
	results, err := c.SendBatch(ctx, topic, make([]client.Message, 8))
	require.ErrorIs(t, err, client.ErrTopicFull)
	require.Len(t, results, 5)
	require.NoError(t, c.Flush(ctx), "SendBatch has reported its own failure")
	_, err = c.Send(ctx, topic, client.Message{})
	require.ErrorIs(t, err, client.ErrTopicFull)

	require.NoError(t, c.Ack(ctx, takeAtLeast(t, subscribe(t, c), 5)...))
	require.EqualValues(t, 5, send(t, c, client.Message{})[0].Offset)
}

func TestNothingOvertakesARefusedMessageEvenIfTheRefusalIsLost(t *testing.T) {
	ctx, server := testContext(t), silttest.Start(t)
	p, direct := startProxy(t, server), server.Client()
	c := connect(t, p.address())
	configureTopic(t, direct, &siltv1.TopicSettings{MaxLength: proto.Uint64(1500)})
	sendNumbers(t, c, 0, 1, 0)

	p.set(losingReplies)
	stored := 1
	for i := 1; i < 5000; i++ {
		require.NoError(t, c.SendAsync(ctx, topic, numbered(i, 1000), func(result client.Result, err error) {
			if err == nil {
				assert.Equal(t, []int{stored, stored}, []int{i, int(result.Offset)})
				stored++
			} else {
				assert.ErrorIs(t, err, client.ErrTopicFull)
			}
		}))
	}
	waitForStored(t, direct, 1500)
	p.cut(forwarding)
	require.ErrorIs(t, c.Flush(ctx), client.ErrTopicFull)
	require.Equal(t, 1500, stored)
	requireSequence(t, numbers(0, 1500), readNumbers(t, direct))
}
