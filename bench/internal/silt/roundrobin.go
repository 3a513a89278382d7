package silt

import (
	"context"
	"errors"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/pkg/client"
)

// roundRobinClient sends each message to the next of a crowd's first topics. It can only post.
type roundRobinClient struct {
	load.Client
	crowd       *crowd
	tally       *load.Tally
	producer    *client.Client
	width, next int
}

func (c *crowd) roundRobin(width int) load.System {
	v := c.running
	open := func(ctx context.Context, _ string, tally *load.Tally) (load.Client, error) {
		producer, err := client.New(v.url)
		if err != nil {
			return nil, err
		}
		// The SDK looks a topic up on first use. Like connecting, that is off the clock.
		if err := forEach(ctx, width, func(ctx context.Context, i int) error {
			_, err := producer.MaxBodyBytes(ctx, c.names[i])
			return err
		}); err != nil {
			return nil, errors.Join(err, producer.Close())
		}
		return &roundRobinClient{crowd: c, tally: tally, producer: producer, width: width}, nil
	}
	return load.System{Name: v.name, PID: v.pid(), Open: open, Around: v.includingOffload}
}

func (c *roundRobinClient) Post(ctx context.Context, bodies [][]byte) error {
	done := func(_ client.Result, err error) { c.tally.Settle(1, err) }
	for _, body := range bodies {
		if err := c.producer.SendAsync(ctx, c.crowd.names[c.next], client.Message{Body: body}, done); err != nil {
			return err
		}
		c.crowd.sent[c.next]++
		c.next = (c.next + 1) % c.width
	}
	return nil
}

func (c *roundRobinClient) Close(ctx context.Context) error {
	// A restart that failed leaves no server to ask.
	if err := c.producer.Close(); err != nil || c.crowd.running == nil {
		return err
	}
	_, err := c.crowd.check(ctx, c.width)
	return err
}
