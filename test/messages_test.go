//go:build linux

package test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
)

const (
	bodyBytes     = kib
	batchMessages = 16
	// shortLease soon brings back what a test leaves unacked.
	shortLease = time.Second
)

// bodyAt gives the incompressible body that belongs at an offset of a one-queue topic.
func bodyAt(topic string, offset int) []byte {
	var seed [32]byte
	copy(seed[:], fmt.Sprint(offset, " ", topic))
	body := make([]byte, bodyBytes)
	_, _ = rand.NewChaCha8(seed).Read(body) // never fails
	return body
}

func requireBody(t *testing.T, topic string, record *client.Record) {
	t.Helper()
	require.True(t, bytes.Equal(bodyAt(topic, int(record.Offset)), record.Body), "wrong bytes at offset %d of %s", record.Offset, topic)
}

func offsets(from, to int) (all []int) {
	for offset := from; offset < to; offset++ {
		all = append(all, offset)
	}
	return all
}

// trySend sends the messages of the offsets [from, to) in batches, and gives the offset that it got to.
func (s *server) trySend(topic string, from, to int) (int, error) {
	s.t.Helper()
	for some := range slices.Chunk(offsets(from, to), batchMessages) {
		messages := make([]client.Message, len(some))
		for i, offset := range some {
			messages[i].Body = bodyAt(topic, offset)
		}
		results, err := s.sdk.SendBatch(bounded(s.t), topic, messages)
		if err != nil {
			return some[0] + len(results), err
		}
		require.EqualValues(s.t, some[0], results[0].Offset)
	}
	return to, nil
}

func (s *server) send(topic string, from, to int) {
	s.t.Helper()
	_, err := s.trySend(topic, from, to)
	require.NoError(s.t, err)
}

// tryRead requires all that a read gives to be right and without gaps, starting at from. It gives the offset that it got to.
func (s *server) tryRead(topic string, from int, options ...client.ReadOption) (int, error) {
	s.t.Helper()
	for record, err := range s.sdk.Read(bounded(s.t), topic, options...) {
		if err != nil {
			return from, err
		}
		require.EqualValues(s.t, from, record.Offset)
		requireBody(s.t, topic, record)
		from++
	}
	return from, nil
}

// requireRead requires a read to give exactly the offsets [from, to).
func (s *server) requireRead(topic string, from, to int, options ...client.ReadOption) {
	s.t.Helper()
	end, err := s.tryRead(topic, from, options...)
	require.NoError(s.t, err)
	require.Equal(s.t, to, end)
}

func (s *server) tryReceive(topic, group string, most int) ([]client.Delivery, error) {
	return s.sdk.Receive(bounded(s.t), topic, group, client.WithMaxMessages(most), client.WithWait(shortLease), client.WithLease(shortLease))
}

// ack receives until it has been given, and has acked, exactly the wanted offsets. It leaves any others unacked.
func (s *server) ack(topic, group string, wanted []int) {
	s.t.Helper()
	missing := map[uint64]bool{}
	for _, offset := range wanted {
		missing[uint64(offset)] = true
	}
	await(s.t, "the group has been given the messages to ack", func() bool {
		deliveries, err := s.tryReceive(topic, group, 4096)
		require.NoError(s.t, err)
		var chosen []client.Delivery
		for _, delivery := range deliveries {
			requireBody(s.t, topic, &delivery.Record)
			if missing[delivery.Offset] {
				delete(missing, delivery.Offset)
				chosen = append(chosen, delivery)
			}
		}
		require.NoError(s.t, s.sdk.Ack(bounded(s.t), chosen...))
		return len(missing) == 0
	})
}

// drain receives and acks until the group has no lag, and gives the offsets that came, sorted.
func (s *server) drain(topic, group string, check func(*testing.T, string, *client.Record)) (received []int) {
	s.t.Helper()
	await(s.t, "the group has no lag", func() bool {
		deliveries, err := s.tryReceive(topic, group, 65536)
		require.NoError(s.t, err)
		for _, delivery := range deliveries {
			check(s.t, topic, &delivery.Record)
			received = append(received, int(delivery.Offset))
		}
		require.NoError(s.t, s.sdk.Ack(bounded(s.t), deliveries...))
		return s.lag(topic, group) == 0
	})
	slices.Sort(received)
	return received
}
