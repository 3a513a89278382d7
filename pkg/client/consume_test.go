package client_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
	"github.com/siltmq/silt/silttest"
)

// stepper is a consumer whose handler reports each message, then waits for its verdict.
type stepper struct {
	begun    chan client.Delivery
	verdicts chan error
	stop     context.CancelFunc
	wait     func() error
}

func startStepper(t *testing.T, c *client.Client, options ...client.ConsumeOption) *stepper {
	ctx, stop := context.WithCancel(testContext(t))
	s := &stepper{begun: make(chan client.Delivery, 100), verdicts: make(chan error), stop: stop}
	s.wait = sync.OnceValue(inBackground(func() error {
		return c.Consume(ctx, topic, group, func(_ context.Context, delivery *client.Delivery) error {
			s.begun <- *delivery
			return <-s.verdicts
		}, options...)
	}))
	t.Cleanup(func() {
		stop()
		close(s.verdicts)
		assert.NoError(t, s.wait())
	})
	return s
}

func TestEveryGroupGetsEverythingInOrder(t *testing.T) {
	const count = 100_000
	c := silttest.Start(t).Client()
	sendNumbers(t, c, 0, count, 100)
	for name, options := range map[string][]client.ConsumeOption{"audit": nil, group: {client.ReuseBuffers()}} {
		var seen []int
		require.NoError(t, c.Consume(testContext(t), topic, name, func(_ context.Context, delivery *client.Delivery) error {
			seen = append(seen, numberOf(delivery.Body))
			return nil
		}, append(options, client.WithMaxMessages(count))...))
		requireSequence(t, numbers(0, count), seen)
	}
	require.Zero(t, groupState(t, c).GetLag())
}

func TestMembersShareTheWork(t *testing.T) {
	const count = 30_000
	ctx, stop := context.WithCancel(testContext(t))
	defer stop()
	c := silttest.Start(t).Client()
	createTopic(t, c, 3)
	var (
		mu   sync.Mutex
		seen = map[int]int{}
	)
	member := func() error {
		return c.Consume(ctx, topic, group, func(_ context.Context, delivery *client.Delivery) error {
			mu.Lock()
			defer mu.Unlock()
			if seen[numberOf(delivery.Body)]++; len(seen) == count {
				stop()
			}
			return nil
		}, client.WithConcurrency(8), client.ReuseBuffers())
	}
	first, second := inBackground(member), inBackground(member)
	for i := range count {
		require.NoError(t, c.SendOneWay(t.Context(), topic, numbered(i, 100)))
	}
	require.NoError(t, errors.Join(first(), second()))
	for i := range count {
		require.Equal(t, 1, seen[i], "message %d", i)
	}
	require.Zero(t, groupState(t, c).GetLag())
}

func TestConcurrencyRunsThatManyHandlers(t *testing.T) {
	c := silttest.Start(t).Client()
	consumer := startStepper(t, c, client.WithConcurrency(20))
	sendNumbers(t, c, 0, 100, 0)
	for range 20 {
		next(t, consumer.begun)
	}
	require.Never(t, func() bool { return len(consumer.begun) > 0 }, 50*time.Millisecond, 10*time.Millisecond)
}

func TestErrorsAndPanicsAreRetried(t *testing.T) {
	c := silttest.Start(t).Client()
	sendNumbers(t, c, 0, 3, 0)
	attempts := map[int]int{}
	require.NoError(t, c.Consume(testContext(t), topic, group, func(_ context.Context, delivery *client.Delivery) error {
		number := numberOf(delivery.Body)
		attempts[number] = delivery.Attempt()
		switch {
		case delivery.Redelivered() || number == 2:
			return nil
		case number == 0:
			return errors.New("not now")
		}
		panic("a bug in the handler")
	}, client.WithMaxMessages(5)))
	require.Equal(t, map[int]int{0: 2, 1: 2, 2: 1}, attempts)
	require.Zero(t, groupState(t, c).GetLag())
}

func TestAckGoesOutWhileTheNextHandlerRuns(t *testing.T) {
	c := silttest.Start(t).Client()
	sendNumbers(t, c, 0, 5, 0)
	consumer := startStepper(t, c, client.WithLease(time.Hour))
	for range 4 {
		consumer.verdicts <- nil
	}
	waitForGroup(t, c, 1, 1)
}

func TestStopFinishesTheRunningHandlerAndStartsNoOther(t *testing.T) {
	c := silttest.Start(t).Client()
	sendNumbers(t, c, 0, 100, 0)
	consumer := startStepper(t, c)
	next(t, consumer.begun)
	consumer.stop()
	consumer.verdicts <- nil
	require.NoError(t, consumer.wait())
	require.Empty(t, consumer.begun)

	rest := receive(t, c, client.WithMaxMessages(100))
	require.Equal(t, numbers(1, 100), numbersOf(rest))
	require.Equal(t, 1, rest[0].Attempt())
}

func TestReconnectDropsWhatNoHandlerHasBegun(t *testing.T) {
	ctx, server := testContext(t), silttest.Start(t)
	p, direct := startProxy(t, server), server.Client()
	sendNumbers(t, direct, 0, 10, 0)
	consumer := startStepper(t, connect(t, p.address()))
	next(t, consumer.begun)

	p.cut(refusing)
	waitForGroup(t, direct, 10, 0)
	var others []client.Delivery
	for len(others) < 10 {
		others = append(others, receive(t, direct, client.WithMaxMessages(10), client.WithWait(longWait))...)
	}
	require.NoError(t, direct.Ack(ctx, others...))
	sendNumbers(t, direct, 10, 11, 0)
	p.set(forwarding)
	waitForGroup(t, direct, 1, 1)

	consumer.verdicts <- nil
	require.Equal(t, 10, numberOf(next(t, consumer.begun).Body))
}

func TestConsumeOutlastsTheRetryTimeout(t *testing.T) {
	server := silttest.Start(t)
	sendNumbers(t, server.Client(), 0, 1, 0)
	consumer := startStepper(t, connect(t, server.URL(), client.WithRetryTimeout(0)))
	consumer.verdicts <- nil
	waitForGroup(t, server.Client(), 0, 0)

	server.Restart()
	sendNumbers(t, server.Client(), 1, 2, 0)
	require.Equal(t, 0, numberOf(next(t, consumer.begun).Body))
	require.Equal(t, 1, numberOf(next(t, consumer.begun).Body))
}

func TestNothingIsLostToRepeatedCuts(t *testing.T) {
	const count = 20_000
	ctx, stop := context.WithCancel(testContext(t))
	defer stop()
	server := silttest.Start(t)
	p := startProxy(t, server)
	sendNumbers(t, server.Client(), 0, count, 1000)
	stopCutting, cuts := p.keepCutting(4<<20), 0

	seen := map[int]bool{}
	require.NoError(t, connect(t, p.address()).Consume(ctx, topic, group, func(_ context.Context, delivery *client.Delivery) error {
		assert.EqualValues(t, delivery.Offset, numberOf(delivery.Body))
		if seen[int(delivery.Offset)] = true; len(seen) == count {
			cuts = stopCutting()
			stop()
		}
		return nil
	}, client.ReuseBuffers()))
	require.Len(t, seen, count)
	require.GreaterOrEqual(t, cuts, 4)
	require.Zero(t, groupState(t, server.Client()).GetLag())
}
