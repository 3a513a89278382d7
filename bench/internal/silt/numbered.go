package silt

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/bench/internal/report"
	"github.com/siltmq/silt/pkg/client"
)

const producerGroup = "bench"

// traffic says how messages are sent and what their consumer expects. Each message
// has a serial, counted from 0, in the first bytes of its body. Every field is optional.
type traffic struct {
	// dress gives a message all but its body.
	dress func(serial uint64) client.Message
	// transactors, unless zero, is how many goroutines begin and commit the messages.
	transactors int
	options     []client.ConsumeOption
	// passes says which messages pass the group's filter. The last of each post must, and they must come in order.
	passes func(serial uint64) bool
	// check sees each delivery, one at a time.
	check func(serial uint64, d *client.Delivery) error
}

// numberedClient sends traffic, and checks that each message arrives once.
type numberedClient struct {
	*sdkClient
	traffic
	next    uint64
	scratch []byte

	halves      chan half
	transacting sync.WaitGroup

	mu       sync.Mutex
	arrivals arrivals
}

type half struct {
	serial uint64
	body   []byte
}

// numbered gives a system each of whose topics has new traffic.
func (v *server) numbered(ctx context.Context, newTraffic func() traffic) load.System {
	return v.systemOf(func(base *sdkClient) load.Client {
		t := newTraffic()
		c := &numberedClient{
			sdkClient: base, traffic: t, scratch: make([]byte, report.LargeBody),
			halves: make(chan half, t.transactors), arrivals: arrivals{passes: t.passes},
		}
		for range t.transactors {
			c.transacting.Go(func() { c.transact(ctx) })
		}
		return c
	})
}

// message builds its body in scratch, since the pool's bodies must not be changed.
func (t *traffic) message(serial uint64, body, scratch []byte) (m client.Message) {
	if t.dress != nil {
		m = t.dress(serial)
	}
	m.Body = scratch[:copy(scratch, body)]
	binary.LittleEndian.PutUint64(m.Body, serial)
	return m
}

func (c *numberedClient) Post(ctx context.Context, bodies [][]byte) error {
	done := func(result client.Result, err error) {
		if err == nil && result.Duplicate() {
			err = errors.New("a new message was taken for a duplicate")
		}
		c.tally.Settle(1, err)
	}
	for _, body := range bodies {
		if c.transactors > 0 {
			select {
			case c.halves <- half{c.next, body}:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		} else if err := c.producer.SendAsync(ctx, c.topic, c.message(c.next, body, c.scratch), done); err != nil {
			return err
		}
		c.next++
	}
	return nil
}

func (c *numberedClient) transact(ctx context.Context) {
	scratch := make([]byte, report.LargeBody)
	for h := range c.halves {
		transaction, err := c.producer.Begin(ctx, c.topic, producerGroup, c.message(h.serial, h.body, scratch))
		if err == nil {
			err = transaction.Commit(ctx)
		}
		c.tally.Settle(1, err)
	}
}

func (c *numberedClient) Consume(ctx context.Context) error {
	return c.consume(ctx, func(_ context.Context, d *client.Delivery) error {
		dealtWith, err := c.take(d)
		if err != nil {
			c.tally.Fail(err)
		}
		c.tally.Consumed.Add(dealtWith)
		return nil
	}, c.options...)
}

func (c *numberedClient) take(d *client.Delivery) (dealtWith int, err error) {
	if len(d.Body) != report.LargeBody {
		return 0, fmt.Errorf("the message at offset %d has %d bytes", d.Offset, len(d.Body))
	}
	serial := binary.LittleEndian.Uint64(d.Body)
	c.mu.Lock()
	defer c.mu.Unlock()
	if dealtWith, err = c.arrivals.add(serial); err == nil && c.check != nil {
		err = c.check(serial, d)
	}
	return dealtWith, err
}

func (c *numberedClient) Close(ctx context.Context) error {
	close(c.halves)
	// Closing the producer ends the transactions that a failed run has left waiting.
	defer c.transacting.Wait()
	return c.sdkClient.Close(ctx)
}

// arrivals remembers which serials have been delivered.
type arrivals struct {
	passes func(serial uint64) bool
	seen   []uint64 // a bit for each serial
	next   uint64   // with a filter, the first serial not dealt with
}

// add gives how many messages a delivery deals with: itself, and those before it that the filter left out.
func (a *arrivals) add(serial uint64) (dealtWith int, err error) {
	const implausible = 1 << 32
	if serial >= implausible {
		return 0, fmt.Errorf("message %d was never sent", serial)
	}
	word, bit := serial/64, uint64(1)<<(serial%64)
	for word >= uint64(len(a.seen)) {
		a.seen = append(a.seen, 0)
	}
	if a.seen[word]&bit != 0 {
		return 0, fmt.Errorf("message %d arrived twice", serial)
	}
	a.seen[word] |= bit
	if a.passes == nil {
		return 1, nil
	}
	if !a.passes(serial) {
		return 0, fmt.Errorf("message %d arrived, and does not pass the filter", serial)
	}
	for ; a.next <= serial; a.next++ {
		if a.next < serial && a.passes(a.next) {
			return 0, fmt.Errorf("message %d passes the filter, and was left out", a.next)
		}
		dealtWith++
	}
	return dealtWith, nil
}

// scramble gives a serial a random number that the producer and the consumer agree on (SplitMix64).
func scramble(serial uint64) uint64 {
	x := (serial + 1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
