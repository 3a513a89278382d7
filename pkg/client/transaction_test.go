package client_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

const producerGroup = "checkout"

func begin(t *testing.T, c *client.Client, m client.Message) *client.Transaction {
	transaction, err := c.Begin(testContext(t), topic, producerGroup, m)
	require.NoError(t, err)
	return transaction
}

func checkSoon(t *testing.T, c *client.Client, maxChecks uint32) {
	soon := durationpb.New(100 * time.Millisecond)
	configureTopic(t, c, &siltv1.TopicSettings{CheckAfter: soon, CheckInterval: soon, MaxChecks: proto.Uint32(maxChecks)})
}

func answerCheckBacks(t *testing.T, c *client.Client, check func(*client.Delivery) (client.Verdict, error)) {
	wait := inBackground(func() error {
		return c.AnswerCheckBacks(t.Context(), topic, producerGroup, func(_ context.Context, half *client.Delivery) (client.Verdict, error) { return check(half) })
	})
	t.Cleanup(func() { assert.NoError(t, wait()) })
}

func TestFirstDecisionWins(t *testing.T) {
	ctx, server := testContext(t), silttest.Start(t)
	c, other := server.Client(), connect(t, server.URL())
	kept, dropped := begin(t, c, client.Message{Body: []byte("0"), Tag: "paid"}), begin(t, c, numbered(1, 0))
	require.Empty(t, readNumbers(t, c))
	server.Restart()

	for range 2 {
		require.NoError(t, kept.Commit(ctx))
		require.NoError(t, other.Rollback(ctx, dropped.ID()))
	}
	require.NoError(t, other.Commit(ctx, kept.ID()))
	require.ErrorIs(t, kept.Rollback(ctx), client.ErrConflict)
	require.ErrorIs(t, dropped.Commit(ctx), client.ErrConflict)
	require.ErrorIs(t, c.Commit(ctx, "nonsense"), client.ErrInvalid)

	records := readAll(t, c, topic)
	require.Len(t, records, 1)
	require.Equal(t, []string{kept.MessageID(), "paid"}, []string{records[0].ID(), records[0].Tag()})

	require.NoError(t, other.Close())
	require.ErrorIs(t, other.Commit(ctx, kept.ID()), client.ErrClosed)
}

func TestConcurrentDecisionsEachGetTheirOwnAnswer(t *testing.T) {
	const count = 5000
	ctx, c := testContext(t), silttest.Start(t).Client()
	transactions := make([]*client.Transaction, count)
	inParallel := func(work func(i int)) {
		var working sync.WaitGroup
		for i := range count {
			working.Go(func() { work(i) })
		}
		working.Wait()
	}
	inParallel(func(i int) {
		name := topic
		if i%1000 == 1 {
			name = "doomed"
		}
		var err error
		if transactions[i], err = c.Begin(ctx, name, producerGroup, numbered(i, 0)); assert.NoError(t, err) && i%100 == 0 {
			assert.NoError(t, transactions[i].Rollback(ctx))
		}
	})
	_, err := c.Admin().DeleteTopic(ctx, &siltv1.DeleteTopicRequest{Name: "doomed"})
	require.NoError(t, err)

	inParallel(func(i int) {
		switch err := transactions[i].Commit(ctx); {
		case i%100 == 0:
			assert.ErrorIs(t, err, client.ErrConflict)
		case i%1000 == 1:
			assert.ErrorIs(t, err, client.ErrNotFound)
		default:
			assert.NoError(t, err)
		}
	})
	records := readAll(t, c, topic)
	require.Len(t, records, count-count/100-count/1000)
	for _, record := range records {
		require.Equal(t, transactions[numberOf(record.Body)].MessageID(), record.ID())
	}
}

func TestLostRepliesRepeatNoTransaction(t *testing.T) {
	ctx, server := testContext(t), silttest.Start(t)
	p, direct := startProxy(t, server), server.Client()
	c := connect(t, p.address())
	require.NoError(t, begin(t, c, numbered(0, 0)).Commit(ctx))

	var transaction *client.Transaction
	p.set(losingReplies)
	wait := inBackground(func() (err error) {
		transaction, err = c.Begin(ctx, topic, producerGroup, numbered(1, 0))
		return err
	})
	eventually(t, "it has begun", func() bool { return topicState(t, direct).GetOpenTransactions() == 1 })
	p.cut(forwarding)
	require.NoError(t, wait())

	p.set(losingReplies)
	wait = inBackground(func() error { return transaction.Commit(ctx) })
	waitForStored(t, direct, 2)
	p.cut(forwarding)
	require.NoError(t, wait())
	require.Equal(t, []int{0, 1}, readNumbers(t, direct))
	require.Zero(t, topicState(t, direct).GetOpenTransactions())
}

func TestBadProducerGroupFailsNoOtherSend(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	for i, name := range []string{"", "\xff", strings.Repeat("x", 256), "new\nline"} {
		require.NoError(t, c.SendOneWay(ctx, topic, numbered(i, 0)))
		_, err := c.Begin(ctx, topic, name, client.Message{})
		require.ErrorIs(t, err, client.ErrInvalid)
	}
	require.NoError(t, c.Flush(ctx))
	require.Equal(t, numbers(0, 4), readNumbers(t, c))
}

func TestCheckBacksSettleWhatAnotherClientLeft(t *testing.T) {
	ctx, server := testContext(t), silttest.Start(t)
	c, gone := server.Client(), connect(t, server.URL())
	checkSoon(t, c, 5)
	var ids []string
	for i := range 6 {
		ids = append(ids, begin(t, gone, numbered(i, 0)).MessageID())
	}
	require.NoError(t, gone.Close())

	asked := map[int]int{}
	answerCheckBacks(t, c, func(half *client.Delivery) (client.Verdict, error) {
		number := numberOf(half.Body)
		assert.Equal(t, ids[number], half.ID())
		switch asked[number]++; {
		case number == 0:
			return client.Undecided, nil
		case number == 1:
			return client.Rollback, nil
		case asked[number] > 1 || number == 2:
			return client.Commit, nil
		case number == 3:
			return client.Rollback, errNotNow
		case number == 4:
			return 7, nil
		}
		panic("a bug in the check")
	})
	waitForStored(t, c, 4)
	eventually(t, "one is parked, and the rest decided", func() bool {
		state := topicState(t, c)
		return state.GetParkedTransactions() == 1 && state.GetOpenTransactions() == 1
	})
	parked, err := c.Admin().ListTransactions(ctx, &siltv1.ListTransactionsRequest{Topic: topic, OnlyParked: true})
	require.NoError(t, err)
	require.NoError(t, c.Commit(ctx, parked.GetTransactions()[0].GetMessage().GetReceipt()))
	require.ElementsMatch(t, []int{0, 2, 3, 4, 5}, readNumbers(t, c))
}

func TestCheckBacksOutlastAnOutage(t *testing.T) {
	server := silttest.Start(t)
	c := server.Client()
	checkSoon(t, c, 100)
	answerCheckBacks(t, connect(t, server.URL(), client.WithRetryTimeout(0)), func(*client.Delivery) (client.Verdict, error) { return client.Commit, nil })
	for i := range 2 {
		begin(t, c, numbered(i, 0))
		waitForStored(t, c, uint64(i+1))
		server.Restart()
	}
	require.ErrorIs(t, c.AnswerCheckBacks(testContext(t), topic, "", nil), client.ErrInvalid)
}
