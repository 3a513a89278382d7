package journal

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/index"
	"github.com/siltmq/silt/pkg/vfs"
	"github.com/siltmq/silt/tiering"
	"github.com/siltmq/silt/tiering/dir"
)

// stateless is a machine whose own work does not show in a benchmark.
type stateless struct{}

func (stateless) Restore([]byte) error      { return nil }
func (stateless) Replay(Record) error       { return nil }
func (stateless) Snapshot() ([]byte, error) { return nil, nil }
func (stateless) Has(_, _ uint64) bool      { return true }

// openOnDisk opens a journal on the real disk, with a directory for its bucket.
func openOnDisk(b *testing.B) *Journal {
	root, logger, cache := b.TempDir(), slog.New(slog.DiscardHandler), tiering.NewCache(32<<20)
	db, err := index.Open(filepath.Join(root, "index"), logger)
	require.NoError(b, err)
	store, err := dir.Open(filepath.Join(root, "bucket"))
	require.NoError(b, err)
	j, err := Open(b.Context(), Config{
		Environment: Environment{Disk: vfs.OS, Index: db, Cache: cache, Logger: logger, SegmentAge: time.Minute},
		Dir:         filepath.Join(root, "j"), Store: tiering.Store{Bucket: store, Prefix: "j/"}, SegmentBytes: 64 << 20, HotBytes: 256 << 20,
	}, stateless{})
	require.NoError(b, err)
	j.Unlock()
	b.Cleanup(func() {
		require.NoError(b, j.Close(b.Context(), false))
		cache.Close()
		require.NoError(b, db.Close())
	})
	return j
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkAppendAndOffload takes messages of 1 KiB through the log, the index, offload and eviction.
// Run it with -benchtime 1000000x or more, so that it fills many segments.
func BenchmarkAppendAndOffload(b *testing.B) {
	for _, shape := range []struct{ queues, messages int }{{1, 256}, {10_000, 1}, {10_000, 2}} {
		b.Run(fmt.Sprintf("queues=%d/batch=%d", shape.queues, shape.messages), func(b *testing.B) {
			j, ends := openOnDisk(b), make([]batch.Stamp, shape.queues)
			// A number prime to that of the queues, so that no queue gets the same bytes twice in a segment.
			batches, body, noise := make([]batch.Batch, 37), make([]byte, 1024), rand.NewChaCha8([32]byte{})
			for i := range batches {
				var builder batch.Builder
				for range shape.messages {
					_, _ = noise.Read(body)
					builder.Add(body, nil)
				}
				batches[i] = builder.Finish(batch.Origin{})
			}
			b.ReportAllocs()
			b.ResetTimer()
			before := processorTime(b)
			for i := range b.N / shape.messages {
				queue, packed := i%shape.queues, batches[i%len(batches)]
				end := &ends[queue]
				end.Time = int64(i) * 1000
				packed.SetStamp(*end)
				end.Offset, end.Bytes = packed.End(), end.Bytes+uint64(len(packed))
				j.Lock()
				_, err := j.Append(Record{Parts: []Part{{Queue: uint64(queue) << 20, Batch: packed}}})
				j.Unlock()
				if err == nil && i*shape.messages%1024 == 0 {
					err = j.Admit(b.Context())
				}
				if err != nil {
					b.Fatal(err)
				}
			}
			require.NoError(b, j.Offload(b.Context()))
			b.ReportMetric(float64(processorTime(b)-before)/float64(b.N), "cpu-ns/op")
		})
	}
}
