//go:build linux

package test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
	"github.com/siltmq/silt/tiering/miniotest"
)

const (
	damageTotal   = 1000
	damagedOffset = 500
)

// findVictim gives the position of a byte in the middle of the message to damage.
func findVictim(data []byte) (position int, found bool) {
	start := bytes.Index(data, bodyAt("events", damagedOffset))
	return start + bodyBytes/2, start >= 0
}

// flipInMinIO goes through the API, so that MinIO's own checksums agree. It returns a function that undoes it.
func flipInMinIO(t *testing.T, bucket *store) (undo func()) {
	for _, info := range bucket.minioSegments(t) {
		object, err := bucket.api.GetObject(bounded(t), miniotest.Bucket, info.Key, minio.GetObjectOptions{})
		require.NoError(t, err)
		data, err := io.ReadAll(object)
		require.NoError(t, err)
		require.NoError(t, object.Close())
		if position, found := findVictim(data); found {
			flip := func() {
				data[position] ^= 1
				_, err := bucket.api.PutObject(bounded(t), miniotest.Bucket, info.Key, bytes.NewReader(data), info.Size, minio.PutObjectOptions{})
				require.NoError(t, err)
			}
			flip()
			return flip
		}
	}
	require.FailNow(t, "no object has the message")
	return nil
}

func flipInSegment(t *testing.T, s *server) {
	paths, err := filepath.Glob(filepath.Join(s.segmentDir(), "*.seg"))
	require.NoError(t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		if position, found := findVictim(data); found {
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			require.NoError(t, err)
			_, err = file.WriteAt([]byte{data[position] ^ 1}, int64(position))
			require.NoError(t, err)
			require.NoError(t, file.Close())
			return
		}
	}
	require.FailNow(t, "no local segment has the message")
}

// requireDamageIsReported requires a reader and a group to stop with an error, having had only right bytes and skipped none.
func requireDamageIsReported(s *server) {
	t := s.t
	end, err := s.tryRead("events", 0)
	require.ErrorIs(t, err, client.ErrDamaged)
	require.LessOrEqual(t, end, damagedOffset)

	next := 0
	await(t, "the group meets the damage", func() bool {
		deliveries, err := s.tryReceive("events", "workers", 100)
		if err != nil {
			require.ErrorIs(t, err, client.ErrDamaged)
			return true
		}
		for _, delivery := range deliveries {
			require.EqualValues(t, next, delivery.Offset)
			requireBody(t, "events", &delivery.Record)
			next++
		}
		require.NoError(t, s.sdk.Ack(bounded(t), deliveries...))
		return false
	})
	require.Equal(t, damageTotal-next, s.lag("events", "workers"))
	s.requireRead("events", damageTotal-100, damageTotal, client.FromOffset(damageTotal-100))
}

func TestFlippedBitInMinIO(t *testing.T) {
	t.Parallel()
	bucket := httpStore(t, sharedMinIO(t))
	s := startServer(t, bucket, smallTiers...)
	s.send("events", 0, damageTotal)
	s.moveToEmptyDirectory()
	undo := flipInMinIO(t, bucket)
	requireDamageIsReported(s)

	undo()
	s.requireRead("events", 0, damageTotal)
	require.Contains(t, s.drain("events", "workers", requireBody), damagedOffset)
}

func TestFlippedBitInALocalSegment(t *testing.T) {
	t.Parallel()
	// Everything is in one segment, which is offloaded only on request.
	start := func(t *testing.T) *server {
		s := startServer(t, nil, "--segment-bytes", "4MiB", "--segment-age", "1h")
		s.send("events", 0, damageTotal)
		return s
	}
	t.Run("is repaired from the bucket", func(t *testing.T) {
		s := start(t)
		s.offload()
		flipInSegment(t, s)
		s.requireRead("events", 0, damageTotal)
		require.Positive(t, s.status().GetColdReadBytes())
		require.Equal(t, offsets(0, damageTotal), s.drain("events", "workers", requireBody))
	})
	t.Run("is an error without a copy", func(t *testing.T) {
		s := start(t)
		flipInSegment(t, s)
		requireDamageIsReported(s)
	})
	t.Run("is not taken for a torn tail after kill -9", func(t *testing.T) {
		s := start(t)
		s.kill()
		flipInSegment(t, s)
		s.requireRefusal("damaged")
		require.Contains(t, s.latestLog(), ".seg", "the error should name the file")
	})
}
