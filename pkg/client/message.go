package client

import (
	"cmp"
	"fmt"
	"time"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
)

var surelyNearEnough = time.Now().Add(batch.MaxDelay)

// Message is what a producer sends. Every field is optional; an empty body is a message.
type Message struct {
	Body []byte
	// When ID is empty, the message's id is DedupID, or else made by Silt.
	ID   string
	Tag  string
	Keys []string
	// Properties holds string, bool, int64, float64 and []byte values. Values
	// of type int, int32, uint32 and float32 are widened.
	Properties map[string]any

	// Each group gets the messages of one OrderKey in the order sent, one holder at a time.
	OrderKey string
	// A message whose topic has stored its DedupID within the topic's window is not stored again.
	DedupID string
	// The message joins its queue no earlier than Due, or than Delay after the server accepts it. Set one at most.
	Delay time.Duration
	Due   time.Time
	// No group is given the message once it has been in its queue for TTL.
	TTL time.Duration
	// Priority is 0 to 255, and higher is delivered first. It cannot go with an OrderKey.
	Priority int
}

func (m *Message) picksQueue() bool { return m.OrderKey != "" || m.DedupID != "" }

func (m *Message) isDelayed() bool { return m.Delay != 0 || !m.Due.IsZero() }

func (m *Message) hasAttributes() bool {
	return len(m.ID)|len(m.Tag)|len(m.Keys)|len(m.Properties)|m.Priority != 0 || m.TTL != 0 || m.picksQueue() || m.isDelayed()
}

// encode checks the message against the limits, and gives its attributes in scratch's memory.
func (m *Message) encode(scratch batch.Encoded, maxBodyBytes int) (batch.Encoded, error) {
	if err := batch.CheckBody(len(m.Body), maxBodyBytes); err != nil {
		return nil, err
	}
	if !m.hasAttributes() {
		return scratch[:0], nil
	}
	// The server would refuse the whole batch for this. The first test spares most messages a look at the clock.
	if m.Due.After(surelyNearEnough) && time.Until(m.Due) > batch.MaxDelay {
		return nil, refusal.Invalid.Errorf("the due time %s is more than 366 days ahead", m.Due.UTC().Format(time.RFC3339))
	}
	attributes := batch.Attributes{
		ID: m.ID, Tag: m.Tag, Keys: m.Keys, Properties: m.Properties,
		OrderKey: m.OrderKey, DedupID: m.DedupID, Delay: m.Delay, Due: m.Due, TTL: m.TTL, Priority: m.Priority,
	}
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

// particulars is what a message's Result needs of the message itself.
type particulars struct {
	ownID string
	delay time.Duration
	// due is in Unix nanoseconds.
	due int64
}

func (m *Message) particulars() particulars {
	p := particulars{ownID: cmp.Or(m.ID, m.DedupID), delay: m.Delay}
	if !m.Due.IsZero() {
		p.due = int64(m.Due.Sub(time.Unix(0, 0)))
	}
	return p
}
