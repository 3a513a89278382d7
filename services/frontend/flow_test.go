package frontend

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"
)

func newInflow(t *testing.T, room *semaphore.Weighted, data []byte) *inflow {
	return &inflow{ReadCloser: io.NopCloser(bytes.NewReader(data)), admission: &admission{ctx: t.Context(), room: room, release: func() {}}}
}

func envelope(size int) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(size)), make([]byte, size)...)
}

func FuzzInflowPassesBytesOnAndKeepsNoRoom(f *testing.F) {
	f.Add(append(envelope(0), envelope(3)...))
	f.Add([]byte{0, 0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		room := semaphore.NewWeighted(inflowBytes)
		body := newInflow(t, room, data)
		read, err := io.ReadAll(body)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, read))
		body.release()
		require.True(t, room.TryAcquire(inflowBytes))
	})
}

func TestLargeRequestsWaitForRoomButNotForAStalledClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		room := semaphore.NewWeighted(inflowBytes)
		timeToRead := func(size, upTo int) time.Duration {
			start := time.Now()
			_, err := io.ReadFull(newInflow(t, room, envelope(size)), make([]byte, upTo))
			require.NoError(t, err)
			return time.Since(start)
		}
		require.Zero(t, timeToRead(inflowBytes, 100))
		require.Zero(t, timeToRead(largeRequestBytes-1, 100))
		require.Equal(t, longestHold, timeToRead(largeRequestBytes, 100))
	})
}

func TestResponsesShrinkWhileManyAreBeingWritten(t *testing.T) {
	var o outflow
	require.NoError(t, o.write(make([]byte, outflowBytes/2), func() error {
		require.Equal(t, mostResponseBytes/2, o.room())
		return o.write(make([]byte, outflowBytes), func() error {
			require.Equal(t, leastResponseBytes, o.room())
			return nil
		})
	}))
	require.Equal(t, mostResponseBytes, o.room())
}
