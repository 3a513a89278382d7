package client

import (
	"context"
	"math"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// Send stores a message and waits until it is durable. Concurrent sends share
// batches. If ctx ends first, the message may be stored all the same.
func (c *Client) Send(ctx context.Context, topic string, m Message) (Result, error) {
	return c.sender.send(ctx, target{topic: topic}, &m)
}

// SendBatch stores messages in order, in as many batches as they need. Those with no OrderKey,
// DedupID or Priority share one queue. If any is invalid, none is sent. After a later
// failure, the results are those of the leading messages that are known to be stored.
func (c *Client) SendBatch(ctx context.Context, topic string, ms []Message) ([]Result, error) {
	runs, failure := c.sender.enqueueAll(ctx, target{topic: topic}, ms)
	results := make([]Result, 0, len(ms))
	for _, run := range runs {
		if err := run.outcome.wait(ctx); err != nil {
			return results, err
		}
		for i := range run.count {
			result, err := run.outcome.result(run.index+i, ms[len(results)].particulars())
			if err != nil {
				return results, err
			}
			results = append(results, result)
		}
	}
	return results, failure
}

// SendAsync copies a message into the next batch, and blocks only while too much
// is unanswered. If it returns nil, done is called exactly once; otherwise never.
//
// Callbacks run one at a time, in the order sent for each OrderKey and for each
// topic's messages that have no OrderKey or DedupID. A callback may send. It
// must not call Flush or Close, nor wait for a goroutine that is in SendAsync,
// Flush or Close, since those can wait for callbacks.
func (c *Client) SendAsync(ctx context.Context, topic string, m Message, done func(Result, error)) error {
	_, err := c.sender.enqueue(ctx, target{topic: topic}, &m, interest{callback: done})
	return err
}

// SendOneWay is SendAsync with no callback. Flush and Close report its failures.
func (c *Client) SendOneWay(ctx context.Context, topic string, m Message) error {
	_, err := c.sender.enqueue(ctx, target{topic: topic}, &m, interest{})
	return err
}

// Flush waits until everything sent before it is answered and its callbacks have run.
// It returns the first failure of an asynchronous or one-way send since the last Flush.
func (c *Client) Flush(ctx context.Context) error { return c.sender.flush(ctx) }

// MaxBodyBytes gives the limit on the bodies sent to a topic. Like a send, it creates the topic.
func (c *Client) MaxBodyBytes(ctx context.Context, topic string) (int, error) {
	c.sender.mu.Lock()
	defer c.sender.mu.Unlock()
	t, err := c.sender.topic(ctx, target{topic: topic}, math.MaxInt)
	if err != nil {
		return 0, err
	}
	return t.maxBodyBytes, nil
}

// Recall withdraws a delayed message, by the RecallHandle of its Result. It fails
// with ErrConflict once the message is due. Repeating it is harmless.
func (c *Client) Recall(ctx context.Context, topic, handle string) error {
	_, err := c.link.calls.Recall(ctx, &siltv1.RecallRequest{Topic: topic, RecallHandle: handle})
	return err
}
