package silttest_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

func TestRestartKeepsAddressAndMessages(t *testing.T) {
	server := silttest.Start(t, silttest.WithSegmentBytes(64<<10), silttest.WithHotBytes(0))
	body := bytes.Repeat([]byte("silt"), 50_000)
	_, err := server.Client().Send(t.Context(), "orders", client.Message{Body: body})
	require.NoError(t, err)

	server.Restart()

	status, err := server.Client().Admin().GetStatus(t.Context(), &siltv1.GetStatusRequest{})
	require.NoError(t, err)
	require.NotZero(t, status.GetBucketObjects())
	deliveries, err := server.Client().Receive(t.Context(), "orders", "billing")
	require.NoError(t, err)
	require.Len(t, deliveries, 1)
	require.Equal(t, body, deliveries[0].Body)
}

func TestStopMakesTheServerUnavailable(t *testing.T) {
	server := silttest.Start(t)
	impatient, err := client.New(server.URL(), client.WithRetryTimeout(0))
	require.NoError(t, err)
	defer func() { require.NoError(t, impatient.Close()) }()

	server.Stop()
	_, err = impatient.Send(t.Context(), "orders", client.Message{})
	require.ErrorIs(t, err, client.ErrUnavailable)

	server.Restart(silttest.WithMaxBodyBytes(1024))
	_, err = impatient.Send(t.Context(), "orders", client.Message{Body: make([]byte, 1025)})
	require.ErrorIs(t, err, client.ErrTooLarge)
}
