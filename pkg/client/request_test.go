package client_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

const replyTopic = topic + ".replies"

// serveDoubles answers each request with twice its number, and then once more with nonsense.
func serveDoubles(t *testing.T, c *client.Client, name string) {
	wait := inBackground(func() error {
		return c.Consume(t.Context(), name, group, func(ctx context.Context, request *client.Delivery) error {
			if err := c.Reply(ctx, request.Record, numbered(2*numberOf(request.Body), 0)); err != nil {
				return err
			}
			return c.Reply(ctx, request.Record, numbered(-1, 0))
		}, client.WithConcurrency(16))
	})
	t.Cleanup(func() { assert.NoError(t, wait()) })
}

func assertDoubled(t *testing.T, c *client.Client, name string, number int) {
	if reply, err := c.Request(testContext(t), name, numbered(number, 0)); assert.NoError(t, err) {
		assert.Equal(t, 2*number, numberOf(reply.Body))
	}
}

func TestEachRequestGetsItsOwnReply(t *testing.T) {
	server := silttest.Start(t)
	c := server.Client()
	serveDoubles(t, c, topic)
	clients := []*client.Client{connect(t, server.URL()), connect(t, server.URL())}
	var asking sync.WaitGroup
	for i := range 200 {
		asking.Go(func() { assertDoubled(t, clients[i%2], topic, i) })
	}
	asking.Wait()

	response, err := c.Admin().GetTopic(t.Context(), &siltv1.GetTopicRequest{Name: replyTopic})
	require.NoError(t, err)
	require.Equal(t, 10*time.Minute, response.GetTopic().GetSettings().GetMaxAge().AsDuration())
	require.Len(t, groupsOf(t, c, replyTopic), 2)
	require.NoError(t, clients[0].Close())
	require.Len(t, groupsOf(t, c, replyTopic), 1)
}

func TestRequestsGoOnAfterARestartAndTheLossOfTheirReplyTopic(t *testing.T) {
	server := silttest.Start(t)
	c := server.Client()
	long := strings.Repeat("é", 127)
	serveDoubles(t, c, long)
	assertDoubled(t, c, long, 1)
	server.Restart()
	assertDoubled(t, c, long, 2)

	replies := readAll(t, c, long)[0].Properties()["reply_to"].(string)
	_, err := c.Admin().DeleteTopic(t.Context(), &siltv1.DeleteTopicRequest{Name: replies})
	require.NoError(t, err)
	eventually(t, "a new subscription is made", func() bool {
		_, err := c.Request(testContext(t), long, numbered(3, 0))
		return err == nil
	})
}

func TestAnyClientCanAnswerFromTheProperties(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	var reply *client.Record
	own := map[string]any{"language": "en"}
	wait := inBackground(func() (err error) {
		reply, err = c.Request(t.Context(), topic, client.Message{Properties: own})
		return err
	})
	request := receive(t, c, client.WithWait(longWait))[0]
	properties := request.Properties()
	require.Equal(t, replyTopic, properties["reply_to"])
	require.Equal(t, "en", properties["language"])
	require.Len(t, own, 1)
	require.Positive(t, request.TTL())
	require.LessOrEqual(t, request.TTL(), client.DefaultRequestTimeout)
	require.ErrorIs(t, c.Reply(ctx, request.Record, client.Message{Tag: "mine"}), client.ErrInvalid)

	_, err := c.Send(ctx, replyTopic, client.Message{
		Body: []byte("hello"), Tag: properties["reply_tag"].(string), Properties: map[string]any{"correlation_id": properties["correlation_id"]},
	})
	require.NoError(t, err)
	require.NoError(t, wait())
	require.Equal(t, "hello", string(reply.Body))
	require.ErrorContains(t, c.Reply(ctx, *reply, client.Message{}), "not a request")
}

func TestRequestEndsWithItsContextOrItsClient(t *testing.T) {
	ctx, server := testContext(t), silttest.Start(t)
	c, asker := server.Client(), connect(t, server.URL())
	ask := func(ctx context.Context, m client.Message) (wait func() error, request client.Record) {
		wait = inBackground(func() error {
			_, err := asker.Request(ctx, topic, m)
			return err
		})
		return wait, receive(t, c, client.WithWait(longWait), client.WithLease(time.Hour))[0].Record
	}
	brief, cancel := context.WithCancel(ctx)
	wait, abandoned := ask(brief, client.Message{DedupID: "once"})
	cancel()
	require.ErrorIs(t, wait(), context.Canceled)
	_, err := asker.Request(ctx, topic, client.Message{DedupID: "once"})
	require.ErrorIs(t, err, client.ErrConflict)

	wait, _ = ask(ctx, client.Message{})
	require.NoError(t, c.Reply(ctx, abandoned, client.Message{}))
	eventually(t, "the late reply is dropped", func() bool { return groupsOf(t, c, replyTopic)[0].GetLag() == 0 })
	require.NoError(t, asker.Close())
	require.ErrorIs(t, wait(), client.ErrClosed)
	_, err = asker.Request(ctx, topic, client.Message{})
	require.ErrorIs(t, err, client.ErrClosed)
}
