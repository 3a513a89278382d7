//go:build linux

package test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/tiering/miniotest"
)

func TestBucketOutage(t *testing.T) {
	t.Parallel()
	restart := func(t *testing.T, minio *miniotest.Server) { require.NoError(t, minio.Restart(t.Context())) }
	pause := func(t *testing.T, minio *miniotest.Server) { require.NoError(t, minio.Pause()) }
	resume := func(t *testing.T, minio *miniotest.Server) { require.NoError(t, minio.Resume()) }
	for name, outage := range map[string]struct {
		open       func(*testing.T, *miniotest.Server) *store
		begin, end func(*testing.T, *miniotest.Server)
	}{
		"stopped": {s3Store, stopMinIO, restart},
		"paused":  {httpStore, pause, resume},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const before, during, total = 2000, 5000, 5500
			minio := miniotest.Start(t)
			bucket := outage.open(t, minio)
			s := startServer(t, bucket, smallTiers...)
			s.send("events", 0, before)
			s.offload()
			s.awaitEviction(smallTiersOnDisk)

			outage.begin(t, minio)
			s.createGroup(&siltv1.CreateGroupRequest{Topic: "events", Name: "live", FromLatest: true})
			s.send("events", before, during)
			require.Greater(t, diskUsage(t, s.segmentDir()), int64((during-before)*bodyBytes))
			s.requireRead("events", before, during, client.FromOffset(before))
			s.ack("events", "live", offsets(before, during))

			_, err := s.tryRead("events", 0)
			if assert.ErrorIs(t, err, client.ErrUnavailable, "a cold read") {
				assert.ErrorContains(t, err, "bucket")
			}
			await(t, "the status tells of the outage", func() bool { return s.status().GetOffloadProblem() != "" })

			s.killAndStart()
			s.send("events", during, total)
			s.requireRead("events", before, total, client.FromOffset(before))

			outage.end(t, minio)
			s.awaitEviction(smallTiersOnDisk)
			await(t, "every body is in the bucket", func() bool { return bucket.segmentBytes(t) >= total*bodyBytes })
			s.requireRead("events", 0, total)
			s.moveToEmptyDirectory()
			s.requireRead("events", 0, total)
			require.Equal(t, offsets(during, total), s.drain("events", "live", requireBody))
		})
	}
}
