package client

import (
	"context"
	"fmt"
	"math"

	"github.com/siltmq/silt/pkg/batch"
)

// Message is what a producer sends. Every field is optional; an empty body is a message.
type Message struct {
	Body []byte
	// ID is made by Silt when empty.
	ID   string
	Tag  string
	Keys []string
	// Properties holds string, bool, int64, float64 and []byte values. Values
	// of type int, int32, uint32 and float32 are widened.
	Properties map[string]any
}

// Result says where a message is stored.
type Result struct {
	Offset uint64
	Queue  uint32

	index  uint32
	origin *batch.Origin
	ownID  string
}

// ID gives the id that consumers see. It is empty for a send that failed.
func (r Result) ID() string {
	if r.origin == nil {
		return ""
	}
	if r.ownID != "" {
		return r.ownID
	}
	return r.origin.MessageID(int(r.index))
}

// Send stores a message and waits until it is durable. Concurrent sends share
// batches. If ctx ends first, the message may be stored all the same.
func (c *Client) Send(ctx context.Context, topic string, m Message) (Result, error) {
	place, err := c.sender.enqueue(ctx, topic, &m, interest{waits: true})
	if err != nil {
		return Result{}, err
	}
	if err := place.outcome.wait(ctx); err != nil {
		return Result{}, err
	}
	return place.outcome.result(place.index, m.ID), nil
}

// SendBatch stores messages in order on one queue, in as many batches as they
// need. If any is invalid, none is sent. After a later failure, the results are
// those of the leading messages that are known to be stored.
func (c *Client) SendBatch(ctx context.Context, topic string, ms []Message) ([]Result, error) {
	runs, failure := c.sender.enqueueAll(ctx, topic, ms)
	results := make([]Result, 0, len(ms))
	for _, run := range runs {
		if err := run.outcome.wait(ctx); err != nil {
			return results, err
		}
		for i := range run.count {
			results = append(results, run.outcome.result(run.index+i, ms[len(results)].ID))
		}
	}
	return results, failure
}

// SendAsync copies a message into the next batch, and blocks only while too much
// is unanswered. If it returns nil, done is called exactly once; otherwise never.
//
// Callbacks run one at a time, for each topic in the order sent. A callback may
// send. It must not call Flush or Close, nor wait for a goroutine that is in
// SendAsync, Flush or Close, since those can wait for callbacks.
func (c *Client) SendAsync(ctx context.Context, topic string, m Message, done func(Result, error)) error {
	if m.ID != "" && done != nil {
		done = withOwnID(done, m.ID)
	}
	_, err := c.sender.enqueue(ctx, topic, &m, interest{callback: done})
	return err
}

func withOwnID(done callback, id string) callback {
	return func(result Result, err error) {
		result.ownID = id
		done(result, err)
	}
}

// SendOneWay is SendAsync with no callback. Flush and Close report its failures.
func (c *Client) SendOneWay(ctx context.Context, topic string, m Message) error {
	_, err := c.sender.enqueue(ctx, topic, &m, interest{})
	return err
}

// Flush waits until everything sent before it is answered and its callbacks have run.
// It returns the first failure of an asynchronous or one-way send since the last Flush.
func (c *Client) Flush(ctx context.Context) error { return c.sender.flush(ctx) }

// MaxBodyBytes gives the limit on the bodies sent to a topic. Like a send, it creates the topic.
func (c *Client) MaxBodyBytes(ctx context.Context, topic string) (int, error) {
	c.sender.mu.Lock()
	defer c.sender.mu.Unlock()
	t, err := c.sender.topic(ctx, topic, math.MaxInt)
	if err != nil {
		return 0, err
	}
	return t.maxBodyBytes, nil
}

// encode checks the message against the limits, and gives its attributes in scratch's memory.
func (m *Message) encode(scratch batch.Encoded, maxBodyBytes int) (batch.Encoded, error) {
	if err := batch.CheckBody(len(m.Body), maxBodyBytes); err != nil {
		return nil, err
	}
	if m.ID == "" && m.Tag == "" && len(m.Keys) == 0 && len(m.Properties) == 0 {
		return scratch[:0], nil
	}
	attributes := batch.Attributes{ID: m.ID, Tag: m.Tag, Keys: m.Keys, Properties: m.Properties}
	return attributes.Encode(scratch[:0])
}

func checkAll(ms []Message, maxBodyBytes int) (err error) {
	var scratch batch.Encoded
	for i := range ms {
		if scratch, err = ms[i].encode(scratch, maxBodyBytes); err != nil {
			return fmt.Errorf("message %d: %w", i, err)
		}
	}
	return nil
}
