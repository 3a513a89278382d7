package client_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

var errNotNow = errors.New("not now")

// keyed makes numbered messages that take turns over so many ordering keys.
func keyed(first, end, keys, size int) (messages []client.Message) {
	for i := first; i < end; i++ {
		messages = append(messages, client.Message{Body: numbered(i, size).Body, OrderKey: fmt.Sprint("key-", i%keys)})
	}
	return messages
}

// requireKeyOrder checks that the topic has each of keyed's messages once, and each key's in order on one queue.
func requireKeyOrder(t *testing.T, c *client.Client, count, keys int) {
	t.Helper()
	last, used := map[string]client.Record{}, map[uint32]bool{}
	records := readAll(t, c, topic)
	for _, record := range records {
		if before, ok := last[record.OrderKey()]; ok {
			require.Equal(t, numberOf(before.Body)+keys, numberOf(record.Body))
			require.Equal(t, before.Queue, record.Queue)
		}
		last[record.OrderKey()], used[record.Queue] = record, true
	}
	require.Equal(t, count, len(records))
	require.Greater(t, len(used), 1, "keys spread over the queues")
}

func TestKeysKeepTheirOrderWhileSendsAreCut(t *testing.T) {
	const count, keys = 30_000, 7
	ctx, server := testContext(t), silttest.Start(t)
	p := startProxy(t, server)
	c := connect(t, p.address())
	createTopic(t, c, 4)
	stopCutting := p.keepCutting(5 << 20)
	for i, m := range keyed(0, count/2, keys, 1000) {
		require.NoError(t, c.SendOneWay(ctx, topic, m))
		switch i {
		case 5000:
			server.Restart()
		case 10_000:
			_, err := server.Client().Admin().UpdateTopic(ctx, &siltv1.UpdateTopicRequest{Name: topic, Queues: 9})
			require.NoError(t, err)
		}
	}
	send(t, c, keyed(count/2, count, keys, 1000)...)
	require.GreaterOrEqual(t, stopCutting(), 5)
	requireKeyOrder(t, server.Client(), count, keys)
}

func TestKeysKeepTheirOrderThroughLostRepliesAndANewProducer(t *testing.T) {
	const count, keys = 6000, 7
	ctx, server := testContext(t), silttest.Start(t)
	p, direct := startProxy(t, server), server.Client()
	c := connect(t, p.address())
	createTopic(t, c, 2)
	send(t, c, keyed(0, keys, keys, 0)...)
	_, err := c.Admin().DeleteTopic(ctx, &siltv1.DeleteTopicRequest{Name: topic})
	require.NoError(t, err)
	createTopic(t, c, 3)
	send(t, c, keyed(0, count/2, keys, 1000)...)

	p.set(losingReplies)
	for _, m := range keyed(count/2, count, keys, 1000) {
		require.NoError(t, c.SendOneWay(ctx, topic, m))
	}
	waitForStored(t, direct, count/2+1)
	p.cut(forwarding)
	require.NoError(t, c.Flush(ctx))
	requireKeyOrder(t, direct, count, keys)
}

// ledger is a handler that fails at random, and checks that no message begins before the one ahead of it has succeeded.
type ledger struct {
	t    *testing.T
	keys int
	// exact forbids what faults allow: a message that comes again after it has succeeded.
	exact bool

	mu     sync.Mutex
	random *rand.Rand
	done   map[int]bool
}

func newLedger(t *testing.T, keys int, exact bool) *ledger {
	return &ledger{t: t, keys: keys, exact: exact, random: rand.New(rand.NewPCG(1, 2)), done: map[int]bool{}}
}

// handler is for one member, which never runs two messages of a key at once.
func (l *ledger) handler() func(context.Context, *client.Delivery) error {
	running := map[int]bool{}
	return func(_ context.Context, delivery *client.Delivery) error {
		number := numberOf(delivery.Body)
		l.mu.Lock()
		assert.True(l.t, number < l.keys || l.done[number-l.keys], "%d has overtaken", number)
		assert.False(l.t, l.exact && l.done[number], "%d has come again", number)
		assert.False(l.t, running[number%l.keys], "%d runs beside another of its key", number)
		running[number%l.keys] = true
		l.mu.Unlock()

		runtime.Gosched()

		l.mu.Lock()
		defer l.mu.Unlock()
		running[number%l.keys] = false
		if l.random.IntN(50) == 0 {
			return errNotNow
		}
		l.done[number] = true
		return nil
	}
}

func (l *ledger) waitFor(count int) {
	eventually(l.t, fmt.Sprint(count, " are handled"), func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.done) >= count || l.t.Failed()
	})
}

// startMembers keeps members in the group until stop is called. With a limit, each makes way for another after so many messages.
func (l *ledger) startMembers(c *client.Client, members, limit int, options ...client.ConsumeOption) (stop func()) {
	ctx, cancel := context.WithCancel(testContext(l.t))
	options = append(options, client.ReuseBuffers(), client.WithMaxMessages(limit))
	var consuming errgroup.Group
	for range members {
		consuming.Go(func() (err error) {
			for ctx.Err() == nil && err == nil {
				err = c.Consume(ctx, topic, group, l.handler(), options...)
			}
			return err
		})
	}
	return func() {
		cancel()
		require.NoError(l.t, consuming.Wait())
	}
}

func atBothConcurrencies(t *testing.T, test func(*testing.T, client.ConsumeOption)) {
	for _, concurrency := range []int{1, 8} {
		t.Run(fmt.Sprint("concurrency", concurrency), func(t *testing.T) { test(t, client.WithConcurrency(concurrency)) })
	}
}

func TestKeysKeepTheirOrderThroughRetriesAndChurn(t *testing.T) {
	const count, keys = 3000, 20
	for name, crowd := range map[string]struct{ members, limit int }{"alone": {1, 0}, "succession": {1, 300}, "churn": {3, 100}} {
		t.Run(name, func(t *testing.T) {
			atBothConcurrencies(t, func(t *testing.T, concurrency client.ConsumeOption) {
				c := silttest.Start(t).Client()
				createTopic(t, c, 2)
				createGroup(t, c, 0)
				send(t, c, keyed(0, count/2, keys, 0)...)
				ledger := newLedger(t, keys, true)
				stop := ledger.startMembers(c, crowd.members, crowd.limit, concurrency)
				send(t, c, keyed(count/2, count, keys, 0)...)
				ledger.waitFor(count)
				stop()
				require.Zero(t, groupState(t, c).GetLag())
			})
		})
	}
}

func TestKeysKeepTheirOrderThroughCutsAndRestarts(t *testing.T) {
	const step, steps, keys = 600, 6, 20
	atBothConcurrencies(t, func(t *testing.T, concurrency client.ConsumeOption) {
		server := silttest.Start(t)
		p, c := startProxy(t, server), server.Client()
		createGroup(t, c, 0)
		ledger := newLedger(t, keys, false)
		defer ledger.startMembers(connect(t, p.address()), 1, 0, concurrency)()
		for i := range steps {
			send(t, c, keyed(i*step, (i+1)*step, keys, 0)...)
			ledger.waitFor(i*step + 1)
			if i%3 == 2 {
				server.Restart()
			} else {
				p.cut(forwarding)
			}
		}
		ledger.waitFor(steps * step)
		waitForGroup(t, c, 0, 0)
	})
}

func TestOrderedGroupKeepsAQueueInOrder(t *testing.T) {
	const count = 600
	atBothConcurrencies(t, func(t *testing.T, concurrency client.ConsumeOption) {
		c := silttest.Start(t).Client()
		createGroup(t, c, 0)
		sendNumbers(t, c, 0, count, 0)
		ledger := newLedger(t, 1, true)
		defer ledger.startMembers(c, 2, 100, concurrency, client.Ordered())()
		ledger.waitFor(count)
	})
}

func TestSequentialSubscriptionHoldsBackWhatFollowsAMessageGivenBack(t *testing.T) {
	const count = 200
	for name, test := range map[string]struct {
		giveBack func(*client.Subscription, ...client.Delivery)
		next     int
	}{
		"retry":   {(*client.Subscription).Retry, 0},
		"release": {(*client.Subscription).Release, 0},
		"reject":  {func(s *client.Subscription, first ...client.Delivery) { s.Reject(nil, first...) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := silttest.Start(t).Client()
			createGroup(t, c, 0)
			send(t, c, keyed(0, 2, 1, 0)...)
			subscription := subscribe(t, c, client.Sequential())
			taken := takeAtLeast(t, subscription, 2)
			send(t, c, keyed(2, count, 1, 0)...)
			eventually(t, "more are on their way", func() bool { return groupState(t, c).GetLeased() > 2 })

			test.giveBack(subscription, taken[0])
			subscription.Release(taken[1])
			taken = takeAtLeast(t, subscription, count-test.next)
			require.Equal(t, numbers(test.next, count), numbersOf(taken))
			require.Equal(t, 1, taken[2].Attempt())
		})
	}
}

func TestShedMessagesKeepTheirOrder(t *testing.T) {
	t.Parallel()
	const count, keys = 60_000, 3
	ctx, c := testContext(t), silttest.Start(t).Client()
	send(t, c, keyed(0, count, keys, 0)...)
	subscription, next := subscribe(t, c, client.Sequential()), []int{0, 1, 2}
	handled := 0
	handleUpTo := func(end int) {
		for handled < end {
			deliveries, err := subscription.Next(ctx)
			require.NoError(t, err)
			for _, number := range numbersOf(deliveries) {
				require.Equal(t, next[number%keys], number)
				next[number%keys] += keys
			}
			subscription.Ack(deliveries...)
			handled += len(deliveries)
		}
	}
	handleUpTo(count / 6)
	eventually(t, "the excess is given back", func() bool { return groupState(t, c).GetLeased() <= 200 })
	handleUpTo(count)
}

func TestRedeliveredMessageWaitsForTheHandlerOfItsKey(t *testing.T) {
	server := silttest.Start(t)
	p, c := startProxy(t, server), server.Client()
	send(t, c, keyed(0, 2, 1, 0)...)
	ctx, stop := context.WithCancel(testContext(t))
	begun, finish := make(chan int, 10), make(chan struct{})
	consumer := connect(t, p.address())
	wait := inBackground(func() error {
		return consumer.Consume(ctx, topic, group, func(_ context.Context, delivery *client.Delivery) error {
			if begun <- numberOf(delivery.Body); delivery.OrderKey() == "key-0" {
				<-finish
			}
			return nil
		}, client.WithConcurrency(2))
	})
	defer func() { stop(); close(finish); require.NoError(t, wait()) }()
	require.Equal(t, 0, next(t, begun))

	for other := 101; other < 105; other += 2 {
		p.cut(refusing)
		eventually(t, "the member has gone", func() bool { return groupState(t, c).GetLeased() == 0 })
		p.set(forwarding)
		eventually(t, "it is sent again", func() bool { return groupState(t, c).GetLeased() == 1 })
		send(t, c, keyed(other, other+1, 2, 0)...)
		require.Equal(t, other, next(t, begun), "the free handler takes other keys")
		waitForGroup(t, c, 2, 1)
	}
	finish <- struct{}{}
	require.Equal(t, 0, next(t, begun))
	require.Never(t, func() bool { return len(begun) > 0 }, 100*time.Millisecond, 10*time.Millisecond)
	finish <- struct{}{}
	require.Equal(t, 1, next(t, begun))
}

func TestAHungHandlerKeepsNoOtherKeyFromAnotherMember(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	_, err := c.SendBatch(ctx, topic, keyed(0, 6, 2, 0))
	require.NoError(t, err)
	hung, resume := make(chan struct{}), make(chan struct{})
	var first errgroup.Group
	var rest []int
	first.Go(func() error {
		return c.Consume(ctx, topic, "g", func(_ context.Context, d *client.Delivery) error {
			if rest = append(rest, numberOf(d.Body)); len(rest) == 1 {
				close(hung)
				<-resume
			}
			return nil
		}, client.WithMaxMessages(3))
	})
	<-hung
	var others []int
	require.NoError(t, c.Consume(ctx, topic, "g", func(_ context.Context, d *client.Delivery) error {
		others = append(others, numberOf(d.Body))
		return nil
	}, client.WithMaxMessages(3)))
	require.Equal(t, []int{1, 3, 5}, others)
	close(resume)
	require.NoError(t, first.Wait())
	require.Equal(t, []int{0, 2, 4}, rest)
}
