package client_test

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

func TestReadStartsAndStopsWhereAsked(t *testing.T) {
	c := silttest.Start(t).Client()
	sendNumbers(t, c, 0, 10, 0)
	firstTime := readAll(t, c, topic)[0].Time()
	time.Sleep(5 * time.Millisecond)
	sendNumbers(t, c, 10, 20, 0)

	require.Equal(t, numbers(0, 20), readNumbers(t, c))
	require.Equal(t, numbers(7, 20), readNumbers(t, c, client.FromOffset(7)))
	require.Equal(t, numbers(7, 12), readNumbers(t, c, client.FromOffset(7), client.WithMaxMessages(5), client.Follow()))
	require.Equal(t, numbers(10, 20), readNumbers(t, c, client.FromTime(firstTime.Add(1))))
	require.Empty(t, readNumbers(t, c, client.FromLatest()))

	var failures []error
	for _, err := range c.Read(testContext(t), topic, client.FromOffset(21)) {
		failures = append(failures, err)
	}
	require.Len(t, failures, 1)
	require.ErrorIs(t, failures[0], client.ErrOutOfRange)
}

func TestReadResumesWithNoGapOrRepeat(t *testing.T) {
	const queues, each = 3, 8000
	server := silttest.Start(t, silttest.WithHotBytes(0))
	createTopic(t, server.Client(), queues)
	for range queues {
		sendNumbers(t, server.Client(), 0, each, 1000)
	}
	_, err := server.Client().Admin().Offload(testContext(t), &siltv1.OffloadRequest{})
	require.NoError(t, err)
	p := startProxy(t, server)
	c := connect(t, p.address())

	for _, limit := range []int{0, 20_001} {
		stopCutting := p.keepCutting(5 << 20)
		ends, total := map[uint32]uint64{}, 0
		for record, err := range c.Read(testContext(t), topic, client.WithMaxMessages(limit), client.ReuseBuffers()) {
			require.NoError(t, err)
			require.Equal(t, ends[record.Queue], record.Offset)
			require.EqualValues(t, record.Offset%each, numberOf(record.Body))
			ends[record.Queue]++
			total++
		}
		require.GreaterOrEqual(t, stopCutting(), 3)
		if limit == 0 {
			limit = queues * each
		}
		require.Equal(t, limit, total)
	}
}

func TestRecordsMayBeKept(t *testing.T) {
	c := silttest.Start(t).Client()
	sendNumbers(t, c, 0, 10_000, 1000)
	var kept []*client.Record
	for record, err := range c.Read(testContext(t), topic) {
		require.NoError(t, err)
		kept = append(kept, record)
	}
	require.Len(t, kept, 10_000)
	for i, record := range kept {
		require.Equal(t, i, numberOf(record.Body))
	}
}

func TestFollowOutlastsARestartAndEndsWithItsContext(t *testing.T) {
	ctx, stop := context.WithCancel(testContext(t))
	defer stop()
	server := silttest.Start(t)
	sendNumbers(t, server.Client(), 0, 1, 0)
	pull, release := iter.Pull2(connect(t, server.URL(), client.WithRetryTimeout(0)).Read(ctx, topic, client.Follow()))
	defer release()
	requireNext := func(number int) {
		record, err, _ := pull()
		require.NoError(t, err)
		require.Equal(t, number, numberOf(record.Body))
	}

	requireNext(0)
	sendNumbers(t, server.Client(), 1, 2, 0)
	requireNext(1)
	server.Restart()
	sendNumbers(t, server.Client(), 2, 3, 0)
	requireNext(2)

	stop()
	_, err, _ := pull()
	require.ErrorIs(t, err, context.Canceled)
}

func TestLeavingAReadClosesItsConnection(t *testing.T) {
	server := silttest.Start(t)
	p := startProxy(t, server)
	sendNumbers(t, server.Client(), 0, 2, 0)
	for _, err := range connect(t, p.address()).Read(testContext(t), topic, client.Follow()) {
		require.NoError(t, err)
		require.EqualValues(t, 2, p.forwarders.Load())
		break
	}
	eventually(t, "the connection is closed", func() bool { return p.forwarders.Load() == 0 })
}
