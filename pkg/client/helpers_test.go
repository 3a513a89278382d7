package client_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

const (
	topic = "orders"
	group = "billing"
	// longWait bounds a wait for something that must happen.
	longWait = time.Minute
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func testContext(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), 2*longWait)
	tb.Cleanup(cancel)
	return ctx
}

func connect(tb testing.TB, address string, options ...client.Option) *client.Client {
	c, err := client.New(address, options...)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, c.Close()) })
	return c
}

func subscribe(t *testing.T, c *client.Client, options ...client.ConsumeOption) *client.Subscription {
	subscription, err := c.Subscribe(testContext(t), topic, group, options...)
	require.NoError(t, err)
	return subscription
}

func createTopic(t *testing.T, c *client.Client, queues uint32) {
	_, err := c.Admin().CreateTopic(testContext(t), &siltv1.CreateTopicRequest{Name: topic, Queues: queues})
	require.NoError(t, err)
}

func configureTopic(t *testing.T, c *client.Client, settings *siltv1.TopicSettings) {
	_, err := c.MaxBodyBytes(testContext(t), topic)
	require.NoError(t, err)
	_, err = c.Admin().UpdateTopic(testContext(t), &siltv1.UpdateTopicRequest{Name: topic, Settings: settings})
	require.NoError(t, err)
}

// createGroup makes a group that retries after a millisecond, and its topic if that is missing.
func createGroup(t *testing.T, c *client.Client, maxAttempts uint32) {
	configureTopic(t, c, &siltv1.TopicSettings{})
	soon := durationpb.New(time.Millisecond)
	_, err := c.Admin().CreateGroup(testContext(t), &siltv1.CreateGroupRequest{
		Topic: topic, Name: group, Settings: &siltv1.GroupSettings{MaxAttempts: &maxAttempts, Backoff: soon, MaxBackoff: soon},
	})
	require.NoError(t, err)
}

func topicState(t *testing.T, c *client.Client) *siltv1.Topic {
	response, err := c.Admin().GetTopic(testContext(t), &siltv1.GetTopicRequest{Name: topic})
	require.NoError(t, err)
	return response.GetTopic()
}

func send(t *testing.T, c *client.Client, messages ...client.Message) []client.Result {
	results, err := c.SendBatch(testContext(t), topic, messages)
	require.NoError(t, err)
	return results
}

// numbered makes a message whose body is a number, padded to at least size bytes.
func numbered(number, size int) client.Message {
	digits := strconv.Itoa(number)
	return client.Message{Body: []byte(digits + strings.Repeat(" ", max(0, size-len(digits))))}
}

func numberOf(body []byte) int {
	number, err := strconv.Atoi(strings.TrimRight(string(body), " "))
	if err != nil {
		return -1
	}
	return number
}

// numbers counts from first up to, but not including, end.
func numbers(first, end int) []int {
	var all []int
	for i := first; i < end; i++ {
		all = append(all, i)
	}
	return all
}

func numbersOf(deliveries []client.Delivery) (found []int) {
	for _, delivery := range deliveries {
		found = append(found, numberOf(delivery.Body))
	}
	return found
}

// requireSequence is require.Equal without a diff of long lists.
func requireSequence(t *testing.T, want, got []int) {
	t.Helper()
	for i := range min(len(want), len(got)) {
		if want[i] != got[i] {
			require.Failf(t, "sequences differ", "at %d: want %d, got %v", i, want[i], got[i:min(i+10, len(got))])
		}
	}
	require.Equal(t, len(want), len(got), "length")
}

func sendNumbers(t *testing.T, c *client.Client, first, end, size int) []client.Result {
	var messages []client.Message
	for i := first; i < end; i++ {
		messages = append(messages, numbered(i, size))
	}
	return send(t, c, messages...)
}

func readAll(t *testing.T, c *client.Client, name string, options ...client.ReadOption) (records []client.Record) {
	for some, err := range c.ReadBatches(testContext(t), name, options...) {
		require.NoError(t, err)
		require.NotEmpty(t, some)
		records = append(records, some...)
	}
	return records
}

func readNumbers(t *testing.T, c *client.Client, options ...client.ReadOption) (found []int) {
	for record, err := range c.Read(testContext(t), topic, options...) {
		require.NoError(t, err)
		found = append(found, numberOf(record.Body))
	}
	return found
}

func takeAtLeast(t *testing.T, subscription *client.Subscription, count int) (taken []client.Delivery) {
	for ctx := testContext(t); len(taken) < count; {
		deliveries, err := subscription.Next(ctx)
		require.NoError(t, err)
		taken = append(taken, deliveries...)
	}
	return taken
}

func groupState(t *testing.T, c *client.Client) *siltv1.Group {
	response, err := c.Admin().GetGroup(testContext(t), &siltv1.GetGroupRequest{Topic: topic, Name: group})
	require.NoError(t, err)
	return response.GetGroup()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(longWait); !holds(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

func waitForStored(t *testing.T, c *client.Client, count uint64) {
	t.Helper()
	eventually(t, "the messages are stored", func() bool { return topicState(t, c).GetMessages() >= count })
}

func waitForGroup(t *testing.T, c *client.Client, lag, leased uint64) {
	t.Helper()
	eventually(t, fmt.Sprintf("the group's lag is %d, with %d leased", lag, leased), func() bool {
		state := groupState(t, c)
		return state.GetLag() == lag && state.GetLeased() == leased
	})
}

// inBackground returns a function that waits for work's result.
func inBackground(work func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return func() error { return <-result }
}

func next[T any](t *testing.T, events <-chan T) T {
	t.Helper()
	select {
	case event := <-events:
		return event
	case <-time.After(longWait):
		require.FailNow(t, "timed out waiting for an event")
		panic("unreachable")
	}
}
