package client_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
	"github.com/siltmq/silt/silttest"
)

func receive(t *testing.T, c *client.Client, options ...client.ReceiveOption) []client.Delivery {
	deliveries, err := c.Receive(testContext(t), topic, group, options...)
	require.NoError(t, err)
	return deliveries
}

func TestReceiveTakesOnlyWhatIsAskedFor(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	require.Empty(t, receive(t, c))
	sendNumbers(t, c, 0, 10, 0)

	first := receive(t, c)
	require.Equal(t, []int{0}, numbersOf(first))
	require.Equal(t, 1, first[0].Attempt())
	require.False(t, first[0].Redelivered())
	more := receive(t, c, client.WithMaxMessages(4))
	require.Equal(t, numbers(1, 5), numbersOf(more))
	require.EqualValues(t, 5, groupState(t, c).GetLeased())

	require.NoError(t, c.Ack(ctx, more[3], first[0], more[0], more[1]))
	require.NoError(t, c.Release(ctx, 0, more[2]))
	rest := receive(t, c, client.WithMaxMessages(100))
	require.Equal(t, []int{3, 5, 6, 7, 8, 9}, numbersOf(rest))
	require.Equal(t, []int{2, 1}, []int{rest[0].Attempt(), rest[1].Attempt()})
}

func TestUnackedMessageComesBack(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	sendNumbers(t, c, 0, 1, 0)
	first := receive(t, c, client.WithLease(100*time.Millisecond))

	again := receive(t, c, client.WithWait(longWait))
	require.Equal(t, []int{0}, numbersOf(again))
	require.Equal(t, 2, again[0].Attempt())
	require.True(t, again[0].Redelivered())
	require.Equal(t, first[0].ID(), again[0].ID())

	require.ErrorIs(t, c.Extend(ctx, time.Minute, first...), client.ErrLeaseLost)
	require.NoError(t, c.Ack(ctx, first...), "an ack outlives its lease")
	require.Zero(t, groupState(t, c).GetLag())
}

func TestExtendAndDelayedRelease(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	sendNumbers(t, c, 0, 2, 0)
	held := receive(t, c, client.WithMaxMessages(2), client.WithLease(time.Hour))
	require.NoError(t, c.Release(ctx, time.Hour, held[0]))
	require.NoError(t, c.Extend(ctx, 100*time.Millisecond, held[1]))
	require.Equal(t, []int{1}, numbersOf(receive(t, c, client.WithMaxMessages(2), client.WithWait(longWait))))
}

func TestScatteredAcksAreSplitOverRequests(t *testing.T) {
	c := silttest.Start(t).Client()
	sendNumbers(t, c, 0, 10_000, 0)
	var even []client.Delivery
	for received := 0; received < 10_000; {
		for _, delivery := range receive(t, c, client.WithMaxMessages(10_000), client.WithWait(longWait)) {
			if received++; delivery.Offset%2 == 0 {
				even = append(even, delivery)
			}
		}
	}
	require.NoError(t, c.Ack(testContext(t), even...))
	require.EqualValues(t, 5000, groupState(t, c).GetLag())
}

func TestBadOptionsAreRefused(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	for text, option := range map[string]client.ReceiveOption{
		"65536": client.WithMaxMessages(65_537), "negative": client.WithMaxMessages(-1),
		"wait": client.WithWait(time.Hour), "lease": client.WithLease(time.Millisecond),
	} {
		_, err := c.Receive(ctx, topic, group, option)
		require.ErrorContains(t, err, text)
	}
	for _, option := range []client.ConsumeOption{client.WithConcurrency(0), client.WithLease(24 * time.Hour), client.WithIdleExpiry(time.Hour)} {
		_, err := c.Subscribe(ctx, topic, group, option)
		require.ErrorIs(t, err, client.ErrInvalid)
	}
	require.ErrorIs(t, c.Consume(ctx, topic, group, nil, client.Sequential(), client.WithConcurrency(2)), client.ErrInvalid)
	require.ErrorIs(t, c.Ack(ctx, client.Delivery{}), client.ErrInvalid)
}
