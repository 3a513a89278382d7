//go:build linux

package test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
)

func TestDelaysAndRecalls(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		far := s.sendWords("far1 far2", "t --delay 365d")
		s.run("recall t", far[0])
		s.sendWords("soon", "t --delay 1s")
		mishap()
		soon := s.messages("recv t -g g --count 1")[0]
		require.Equal(t, "soon", soon.Text)
		require.False(t, time.Now().Before(soon.Due))
		require.EqualValues(t, 1, s.topic("t").GetDelayed())

		s.run("recall t", far[1])
		mishap()
		require.Zero(t, s.topic("t").GetDelayed())
		require.Equal(t, "soon", s.run("read t"))
	})
}

func TestDelayedMessagesAreNeverEarlyAndComeOnceAcrossKills(t *testing.T) {
	t.Parallel()
	const total, spread, kills = 6000, 3 * time.Second, 6
	s := startServer(t, nil, "--segment-bytes", "64KiB", "--hot-bytes", "0")
	start, dues := time.Now().Add(time.Second), map[string]time.Time{}
	messages := make([]client.Message, total)
	for i := range messages {
		// Not in the order of their due times.
		messages[i] = client.Message{Body: fmt.Append(nil, i), Due: start.Add(time.Duration(i*7%total) * spread / total)}
		dues[string(messages[i].Body)] = messages[i].Due
	}
	_, err := s.sdk.SendBatch(bounded(t), "t", messages)
	require.NoError(t, err)

	ctx, stopConsuming := context.WithCancel(t.Context())
	var consumer sync.WaitGroup
	defer consumer.Wait()
	defer stopConsuming()
	patient := s.newClient(patience)
	consumer.Go(func() {
		assert.NoError(t, patient.Consume(ctx, "t", "g", func(_ context.Context, delivery *client.Delivery) error {
			assert.False(t, time.Now().Before(dues[string(delivery.Body)]), "message %s is early", delivery.Body)
			return nil
		}))
	})
	await(t, "the consumer has joined", func() bool { return s.topic("t").GetGroups() == 1 })
	for kill := range time.Duration(kills) {
		time.Sleep(time.Until(start.Add(kill * spread / kills)))
		s.killAndStart()
	}
	await(t, "all are due and acked", func() bool {
		topic := s.topic("t")
		return topic.GetDelayed() == 0 && topic.GetMessages() >= total && s.lag("t", "g") == 0
	})

	seen := map[string]bool{}
	for record, err := range s.sdk.Read(bounded(t), "t") {
		require.NoError(t, err)
		require.False(t, seen[string(record.Body)], "message %s joined the queue twice", record.Body)
		require.False(t, record.Time().Before(dues[string(record.Body)]), "message %s joined the queue early", record.Body)
		seen[string(record.Body)] = true
	}
	require.Equal(t, total, len(seen))
}
