//go:build linux

package test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
	"github.com/siltmq/silt/tiering/miniotest"
)

const (
	smallDiskBytes = 64 * mib
	// defaultReserve is 4 segments and 32 MiB.
	defaultReserve = 36 * mib
)

// smallDisk is a path to the root of a tmpfs.
type smallDisk string

// mountSmallDisk mounts in the private namespace of a process, so nothing outlives the test.
func mountSmallDisk(t *testing.T) smallDisk {
	dir := t.TempDir()
	holder := command(context.Background(), tool(t, "unshare"), "--map-root-user", "--mount",
		"sh", "-c", `mount -t tmpfs -o "size=$1" tmpfs "$2" && echo mounted && exec sleep 3600`, "sh", strconv.Itoa(smallDiskBytes), dir)
	output, err := holder.StdoutPipe()
	require.NoError(t, err)
	holder.Stderr = holder.Stdout
	require.NoError(t, holder.Start())
	t.Cleanup(func() {
		_ = holder.Process.Kill() // fails if it has exited
		_ = holder.Wait()
	})
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "mounted\n" {
		skipUnlessCI(t, "cannot mount a tmpfs: "+line)
	}
	disk := smallDisk(fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, dir))
	require.EqualValues(t, smallDiskBytes, disk.free(t))
	return disk
}

func (d smallDisk) free(t *testing.T) int64 {
	var stat syscall.Statfs_t
	require.NoError(t, syscall.Statfs(string(d), &stat))
	return int64(stat.Bavail) * stat.Bsize
}

func (d smallDisk) filler() string { return filepath.Join(string(d), "filler") }

// fill takes every byte that is free, as another program might.
func (d smallDisk) fill(t *testing.T) {
	file, err := os.OpenFile(d.filler(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer file.Close()
	_, err = file.Write(make([]byte, smallDiskBytes))
	require.ErrorIs(t, err, syscall.ENOSPC)
}

func (d smallDisk) startServer(t *testing.T, bucket *store, flags ...string) *server {
	s := newServer(t, bucket, append(flags, "--segment-bytes", "1MiB", "--hot-bytes", "4MiB", "--segment-age", "500ms")...)
	s.dataDir = filepath.Join(string(d), "data")
	s.start()
	return s
}

// sendUntilFull gives the offset at which sends are refused for lack of space.
func (s *server) sendUntilFull(topic string, from int) int {
	s.t.Helper()
	end, err := s.trySend(topic, from, from+smallDiskBytes/bodyBytes)
	require.ErrorIs(s.t, err, client.ErrStorageFull)
	require.ErrorContains(s.t, err, "disk is full")
	return end
}

// awaitRoom sends a batch once that is allowed, and gives the offset after it.
func (s *server) awaitRoom(topic string, from int) (end int) {
	s.t.Helper()
	await(s.t, "sends resume", func() bool {
		var err error
		if end, err = s.trySend(topic, from, from+batchMessages); err != nil {
			require.ErrorIs(s.t, err, client.ErrStorageFull)
		}
		return err == nil
	})
	return end
}

func TestSendsStopAtTheReserveWhileTheBucketIsDown(t *testing.T) {
	t.Parallel()
	disk, minio := mountSmallDisk(t), miniotest.Start(t)
	s := disk.startServer(t, httpStore(t, minio))
	stopMinIO(t, minio)

	end := s.sendUntilFull("events", 0)
	require.InDelta(t, defaultReserve, disk.free(t), 3*mib)
	require.Greater(t, end*bodyBytes, (smallDiskBytes-defaultReserve)/2, "most of the room should go to messages")
	require.True(t, s.status().GetStorageFull())
	s.requireRead("events", 0, end)
	require.Equal(t, offsets(0, end), s.drain("events", "workers", requireBody))

	require.NoError(t, minio.Restart(t.Context()))
	end = s.awaitRoom("events", end)
	s.awaitEviction(8 * mib)
	require.False(t, s.status().GetStorageFull())
	s.requireRead("events", 0, end)
	require.Equal(t, batchMessages, s.lag("events", "workers"))
}

func TestDiskFilledByAnotherProgram(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(*server){
		"running":       nil,
		"after kill -9": (*server).kill,
		// The stop may fail to be clean, with no room to write.
		"after SIGTERM": func(s *server) { s.signalAndWait(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const sent, acked = 8000, 1000
			disk := mountSmallDisk(t)
			s := disk.startServer(t, directoryStore(t))
			s.send("events", 0, sent)
			s.ack("events", "workers", offsets(0, acked))

			disk.fill(t)
			end := s.sendUntilFull("events", sent)
			// The server frees what it can, and the other program takes that too.
			await(t, "the server has nothing more to free", func() bool {
				disk.fill(t)
				s.requireRead("events", 0, end)
				return disk.free(t) == 0
			})
			if interrupt != nil {
				interrupt(s)
				disk.fill(t)
				s.start()
			}
			end = s.sendUntilFull("events", end)
			s.requireRead("events", 0, end)

			require.NoError(t, os.Remove(disk.filler()))
			end = s.awaitRoom("events", end)
			require.Equal(t, offsets(acked, end), s.drain("events", "workers", requireBody))
			s.moveToEmptyDirectory()
			s.requireRead("events", 0, end)
		})
	}
}

func TestDeletingATopicEmptiesADiskThatHoldsTheBucketToo(t *testing.T) {
	t.Parallel()
	// With next to no reserve, it is the server's own writes that find the disk full.
	for name, reserve := range map[string]string{"default reserve": "0", "no reserve": "1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := mountSmallDisk(t)
			s := disk.startServer(t, nil, "--reserve-bytes", reserve)
			end := s.sendUntilFull("events", 0)
			s.requireRead("events", 0, end)
			s.killAndStart()
			s.requireRead("events", 0, end)

			s.deleteTopic("events")
			await(t, "the space is free again", func() bool { return disk.free(t) > smallDiskBytes*3/4 })
			s.requireRead("next", 0, s.awaitRoom("next", 0))
		})
	}
}
