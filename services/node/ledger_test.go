package node_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

const (
	group = "workers"
	// shortLease is the least that the server allows, so that what is not acked comes back soon.
	shortLease = 100 * time.Millisecond
)

// errWrong marks an answer that no failure can excuse.
var errWrong = errors.New("wrong answer")

// outcome is how far a request has got. What was only asked for may or may not have happened.
type outcome int

const (
	unasked outcome = iota
	asked
	confirmed
)

type topicLedger struct {
	// bodies are by offset. The first promised of them were acknowledged or seen.
	bodies   [][]byte
	promised int
	acks     map[uint64]outcome
	deletion outcome
}

// ledger makes requests, one send at a time for each topic, and remembers what the server has promised.
type ledger struct {
	mu     sync.Mutex
	topics map[string]*topicLedger
}

func newLedger() *ledger { return &ledger{topics: map[string]*topicLedger{}} }

// cloneLocked needs the mutex, or that nobody else uses the ledger.
func (l *ledger) cloneLocked() *ledger {
	copied := newLedger()
	for name, topic := range l.topics {
		copied.topics[name] = &topicLedger{slices.Clone(topic.bodies), topic.promised, maps.Clone(topic.acks), topic.deletion}
	}
	return copied
}

func (l *ledger) note(name string, change func(*topicLedger)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.topics[name] == nil {
		l.topics[name] = &topicLedger{acks: map[uint64]outcome{}}
	}
	change(l.topics[name])
}

func randomBody(rng *rand.Rand, size int) []byte {
	body := make([]byte, size)
	for i := range body {
		body[i] = byte(rng.Uint32())
	}
	return body
}

func compressibleBody(rng *rand.Rand, size int) []byte {
	return bytes.Repeat(randomBody(rng, 16), size/16+1)[:size]
}

func (l *ledger) send(s *server, name string, bodies ...[]byte) error {
	request := &siltv1.SendBatchRequest{Topic: name}
	for _, body := range bodies {
		request.Messages = append(request.Messages, &siltv1.Message{Body: body})
	}
	var first int
	l.note(name, func(topic *topicLedger) { first, topic.bodies = len(topic.bodies), append(topic.bodies, bodies...) })
	response, err := s.SendBatch(s.ctx, request)
	if connect.CodeOf(err) == connect.CodeResourceExhausted { // which says that nothing was stored
		l.note(name, func(topic *topicLedger) { topic.bodies = topic.bodies[:first] })
	}
	if err != nil {
		return err
	}
	if response.GetOffset() != uint64(first) {
		return fmt.Errorf("%w: a send to %s got offset %d, not %d", errWrong, name, response.GetOffset(), first)
	}
	l.note(name, func(topic *topicLedger) { topic.promised = max(topic.promised, first+len(bodies)) })
	return nil
}

// see checks messages that the server has shown, which it may then never lose.
func (l *ledger) see(name string, messages []*siltv1.StoredMessage) (err error) {
	l.note(name, func(topic *topicLedger) {
		for _, message := range messages {
			offset := int(message.GetOffset())
			if offset >= len(topic.bodies) || !bytes.Equal(topic.bodies[offset], message.GetMessage().GetBody()) {
				err = fmt.Errorf("%w: %s has at offset %d what was not sent there", errWrong, name, offset)
			}
			topic.promised = max(topic.promised, offset+1)
		}
	})
	return err
}

func (l *ledger) receive(s *server, name string, lease, wait time.Duration) ([]*siltv1.StoredMessage, error) {
	response, err := s.Receive(s.ctx, &siltv1.ReceiveRequest{
		Topic: name, Group: group, MaxMessages: 1000, Lease: durationpb.New(lease), Wait: durationpb.New(wait),
	})
	if err != nil {
		return nil, err
	}
	l.note(name, func(topic *topicLedger) {
		for _, message := range response.GetMessages() {
			if topic.acks[message.GetOffset()] == confirmed {
				err = fmt.Errorf("%w: offset %d of %s came back after its ack was confirmed", errWrong, message.GetOffset(), name)
			}
		}
	})
	return response.GetMessages(), errors.Join(err, l.see(name, response.GetMessages()))
}

// consume receives, and acks the messages that choose picks.
func (l *ledger) consume(s *server, name string, wait time.Duration, choose func() bool) error {
	messages, err := l.receive(s, name, shortLease, wait)
	messages = slices.DeleteFunc(messages, func(*siltv1.StoredMessage) bool { return !choose() })
	if err != nil || len(messages) == 0 {
		return err
	}
	request := &siltv1.AckRequest{}
	for _, message := range messages {
		request.Receipts = append(request.Receipts, message.GetReceipt())
	}
	return l.attempt(name, func(topic *topicLedger, reached outcome) {
		for _, message := range messages {
			topic.acks[message.GetOffset()] = reached
		}
	}, func() error {
		_, err := s.Ack(s.ctx, request)
		return err
	})
}

func (l *ledger) deleteTopic(s *server, name string) error {
	return l.attempt(name, func(topic *topicLedger, reached outcome) { topic.deletion = reached }, func() error {
		_, err := s.DeleteTopic(s.ctx, &siltv1.DeleteTopicRequest{Name: name})
		return err
	})
}

func (l *ledger) attempt(name string, record func(*topicLedger, outcome), request func() error) error {
	l.note(name, func(topic *topicLedger) { record(topic, asked) })
	if err := request(); err != nil {
		return err
	}
	l.note(name, func(topic *topicLedger) { record(topic, confirmed) })
	return nil
}

// readBack reads every topic to its end, and settles what was in doubt by what it finds.
func (l *ledger) readBack(s *server) error {
	for _, name := range slices.Sorted(maps.Keys(l.topics)) {
		if err := l.readTopic(s, name); err != nil {
			return err
		}
	}
	return nil
}

func (l *ledger) readTopic(s *server, name string) error {
	topic, request := l.topics[name], &siltv1.ReadRequest{Topic: name, MaxMessages: 1000}
	for next := 0; ; {
		response, err := s.Read(s.ctx, request)
		switch {
		case connect.CodeOf(err) == connect.CodeNotFound:
			if topic.deletion == unasked && topic.promised > 0 {
				return fmt.Errorf("%w: %s is gone", errWrong, name)
			}
			delete(l.topics, name)
			return nil
		case err != nil:
			return err
		case topic.deletion == confirmed:
			return fmt.Errorf("%w: %s came back after its deletion was confirmed", errWrong, name)
		case len(response.GetMessages()) == 0 && next < topic.promised:
			return fmt.Errorf("%w: %s ends at %d, but %d messages were acknowledged or seen", errWrong, name, next, topic.promised)
		case len(response.GetMessages()) == 0:
			topic.bodies, topic.deletion = topic.bodies[:next], unasked
			return nil
		}
		for _, message := range response.GetMessages() {
			if message.GetOffset() != uint64(next) {
				return fmt.Errorf("%w: %s goes on at offset %d instead of %d", errWrong, name, message.GetOffset(), next)
			}
			next++
		}
		if err := l.see(name, response.GetMessages()); err != nil {
			return err
		}
		request.Cursor = response.GetCursor()
	}
}

// redeliver receives all that a topic's group still has, which must be all that was never acked. It leaves it leased.
func (l *ledger) redeliver(s *server, name string) error {
	owed := map[uint64]bool{}
	for offset := range uint64(len(l.topics[name].bodies)) {
		if l.topics[name].acks[offset] == unasked {
			owed[offset] = true
		}
	}
	for {
		var wait time.Duration
		if len(owed) > 0 {
			wait = patience / 4
		}
		messages, err := l.receive(s, name, time.Hour, wait)
		if err != nil || len(messages)+len(owed) == 0 {
			return err
		}
		if len(messages) == 0 {
			return fmt.Errorf("%w: offsets %v of %s were never acked, and do not come back", errWrong, slices.Sorted(maps.Keys(owed)), name)
		}
		for _, message := range messages {
			delete(owed, message.GetOffset())
		}
	}
}

// audit requires that a server keeps every promise in the ledger, and gives new messages new offsets.
func (l *ledger) audit(t *testing.T, s *server) {
	t.Helper()
	require.NoError(t, l.readBack(s))
	for name := range l.topics {
		require.NoError(t, l.redeliver(s, name))
		require.NoError(t, l.send(s, name, []byte("after the audit")))
	}
}
