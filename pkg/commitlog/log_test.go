package commitlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/siltmq/silt/pkg/vfs/simfs"
)

const testSegmentBytes = 8 << 10

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func configFor(disk *simfs.FS) Config {
	return Config{Disk: disk, Dir: "/log", SegmentBytes: testSegmentBytes}
}

type record struct {
	at      Position
	payload string
}

func reopen(disk *simfs.FS, from uint64) (l *Log, records []record, err error) {
	l, err = Open(configFor(disk), from, func(at Position, payload []byte) error {
		records = append(records, record{at, string(payload)})
		return nil
	})
	return l, records, err
}

func replayAll(disk *simfs.FS, from uint64) ([]record, error) {
	l, records, err := reopen(disk, from)
	if err != nil {
		return nil, err
	}
	return records, l.Close()
}

func add(l *Log, payload []byte) (Position, error) {
	if !l.Fits(len(payload)) {
		if err := l.Roll(len(payload)); err != nil {
			return 0, err
		}
	}
	return l.Append(payload[:len(payload)/8], payload[len(payload)/8:])
}

// history is what a writer has done with a log.
type history struct {
	records []record
	// The first durable records were reported so. Recovery starts at segment from, which is zero until there is a log.
	durable int
	from    uint64
}

// writer appends, commits and retires.
type writer struct {
	mu sync.Mutex
	history
}

func (w *writer) snapshot() history {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.history
}

func (w *writer) note(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *writer) run(disk *simfs.FS, seed uint64, count int) (err error) {
	l, err := Create(configFor(disk), 1)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	w.note(func() { w.from = 1 })
	rng := rand.New(rand.NewPCG(seed, 0))
	for i := range count {
		// With few sizes, a reused file often has an old record just where the next one would start.
		size := []int{1000, 1000, 1000, 1000, 1000, 1000, 3000, 0}[rng.IntN(8)]
		if i == count/2 {
			size = 2 * directBytes
		}
		payload := bytes.Repeat([]byte{byte(i + 1)}, size)
		at, err := add(l, payload)
		if err != nil {
			return err
		}
		w.note(func() { w.records = append(w.records, record{at, string(payload)}) })
		if rng.IntN(3) > 0 {
			continue
		}
		if err := l.Wait(context.Background(), l.Tail()); err != nil {
			return err
		}
		w.note(func() { w.durable = len(w.records) })
		for sealed := l.Sealed(); len(sealed) > 1; sealed = sealed[1:] {
			w.note(func() { w.from = sealed[0].Number + 1 })
			if err := l.Retire(sealed[0].Number); err != nil {
				return err
			}
		}
	}
	return nil
}

// requireRecovers requires all that was durable then, followed only by what was appended next.
// What recovery shows, and what is appended after it, must survive the next loss of power.
func requireRecovers(t *testing.T, disk *simfs.FS, then history, appended []record) {
	t.Helper()
	if then.from == 0 {
		l, err := Create(configFor(disk), 1)
		require.NoError(t, err)
		require.NoError(t, l.Close())
		return
	}
	l, replayed, err := reopen(disk, then.from)
	require.NoError(t, err)
	defer l.Close()
	kept := slices.DeleteFunc(slices.Clone(appended), func(r record) bool { return r.at.Segment() < then.from })
	require.GreaterOrEqual(t, len(replayed), then.durable-(len(appended)-len(kept)), "a durable record is lost")
	require.True(t, slices.Equal(kept[:min(len(kept), len(replayed))], replayed), "a record was replayed that was not appended there")

	at, err := add(l, []byte("next"))
	require.NoError(t, err)
	require.NoError(t, l.Wait(t.Context(), l.Tail()))
	again, err := replayAll(disk.CrashLosingUnsynced(), then.from)
	require.NoError(t, err)
	require.True(t, slices.Equal(append(replayed, record{at, "next"}), again), "the second recovery differs")
}

// imagesOf gives the disk as kill -9 leaves it before each change, and the history then.
func imagesOf(disk *simfs.FS, w *writer, run func()) (images []*simfs.FS, histories []history) {
	disk.SetHook(func(simfs.Op) error {
		w.note(func() { images, histories = append(images, disk.Kill()), append(histories, w.history) })
		return nil
	})
	run()
	return images, histories
}

func TestPowerLossAtEveryChange(t *testing.T) {
	for seed := range uint64(3) {
		disk, w, rng := simfs.New(), &writer{}, rand.New(rand.NewPCG(seed, 1))
		images, histories := imagesOf(disk, w, func() { require.NoError(t, w.run(disk, seed, 80)) })
		require.Greater(t, w.from, uint64(2*maxFreeFiles), "too few segments for any file to be reused")
		for i, image := range images {
			for _, crashed := range []*simfs.FS{image.CrashLosingUnsynced(), image.Crash(rng), image.Crash(rng), image.Crash(rng), image} {
				requireRecovers(t, crashed, histories[i], w.records)
			}
		}
	}
}

func TestPowerLossDuringRecovery(t *testing.T) {
	disk, w, rng := simfs.New(), &writer{}, rand.New(rand.NewPCG(1, 1))
	images, histories := imagesOf(disk, w, func() { require.NoError(t, w.run(disk, 1, 40)) })
	for i, image := range images {
		if histories[i].from == 0 {
			continue
		}
		if i%2 == 0 {
			image = image.Crash(rng)
		}
		during, _ := imagesOf(image, w, func() {
			_, err := replayAll(image, histories[i].from)
			require.NoError(t, err)
		})
		for _, second := range during {
			requireRecovers(t, second.Crash(rng), histories[i], w.records)
		}
	}
}

func TestFailureOfEveryChange(t *testing.T) {
	healthy := simfs.New()
	require.NoError(t, new(writer).run(healthy, 1, 80))
	for step := range healthy.Steps() {
		disk, w := simfs.New(), &writer{}
		var poisoned atomic.Value
		disk.SetHook(func(op simfs.Op) error {
			assert.False(t, op.Kind == simfs.Sync && poisoned.Load() == op.Name, "the sync that failed at step %d is retried", step+1)
			if op.Step != step+1 {
				return nil
			}
			if op.Kind == simfs.Sync {
				poisoned.Store(op.Name)
			}
			return syscall.EIO
		})
		if err := w.run(disk, 1, 80); err != nil {
			require.ErrorIs(t, err, syscall.EIO)
		}
		requireRecovers(t, disk.CrashLosingUnsynced(), w.snapshot(), w.records)
		requireRecovers(t, disk.Kill(), w.snapshot(), w.records)
	}
}

func TestReusedFileShowsNoStaleRecord(t *testing.T) {
	disk := simfs.New()
	l, err := Create(configFor(disk), 1)
	require.NoError(t, err)
	defer l.Close()
	for l.Tail().Segment() == 1 {
		_, err := add(l, bytes.Repeat([]byte("old"), 100))
		require.NoError(t, err)
	}
	require.NoError(t, l.Wait(t.Context(), l.Tail()))
	require.NoError(t, l.Retire(1))
	reused, err := l.prepare(100)
	require.NoError(t, err)
	defer reused.file.Close()
	require.NoError(t, l.withSegment(100, func(reader *Reader) error {
		stale := make([]byte, RecordOverhead+300)
		require.NoError(t, reader.ReadAt(stale, headerSize))
		require.Contains(t, string(stale), "oldold")
		require.ErrorIs(t, reader.Scan(func(Position, []byte) error { return errors.New("a stale record verifies") }), ErrDamaged)
		marked, err := reader.searchMarks(headerSize, testSegmentBytes)
		require.Zero(t, marked)
		return err
	}))
}

func TestFlippedBitIsNeverReplayedOrSkipped(t *testing.T) {
	disk := simfs.New()
	l, err := Create(configFor(disk), 1)
	require.NoError(t, err)
	var records []record
	for i := range 6 {
		if i == 3 {
			require.NoError(t, l.Roll(0))
		}
		payload := fmt.Sprint("record ", i)
		at, err := add(l, []byte(payload))
		require.NoError(t, err)
		require.NoError(t, l.Wait(t.Context(), l.Tail()))
		records = append(records, record{at, payload})
	}
	require.NoError(t, l.Close())
	for number := uint64(1); number <= 2; number++ {
		for bit := int64(0); ; bit++ {
			image := disk.Kill()
			if image.FlipBit(l.path(number), bit) != nil {
				require.Greater(t, bit, int64(8*100))
				break
			}
			if replayed, err := replayAll(image, 1); err == nil {
				require.Equal(t, records, replayed, "bit %d of segment %d", bit, number)
			} else {
				require.ErrorIs(t, err, ErrDamaged)
				require.Zero(t, image.Steps(), "a damaged log must be left as it is")
			}
		}
	}
}

func TestGoingIdleVouchesForTheLastCommit(t *testing.T) {
	disk := simfs.New()
	l, err := Create(configFor(disk), 1)
	require.NoError(t, err)
	defer l.Close()
	at, err := add(l, []byte("nobody waits for this"))
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		image := disk.CrashLosingUnsynced()
		assert.NoError(t, image.FlipBit(l.path(1), 8*int64(at.Offset())))
		_, err := replayAll(image, 1)
		return errors.Is(err, ErrDamaged)
	}, time.Minute, idleDelay)
}

func TestMissingSegmentIsDamage(t *testing.T) {
	disk, w := simfs.New(), &writer{}
	require.NoError(t, w.run(disk, 1, 40))
	require.NoError(t, disk.Remove(configFor(disk).log().path(w.from+1)))
	_, err := replayAll(disk, w.from)
	require.ErrorIs(t, err, ErrDamaged)
}

func TestRollOnAFullDiskLeavesTheLogWorking(t *testing.T) {
	disk := simfs.New()
	disk.SetCapacity(testSegmentBytes)
	l, err := Create(configFor(disk), 1)
	require.NoError(t, err)
	require.ErrorIs(t, l.Roll(0), syscall.ENOSPC)
	_, err = add(l, []byte("fits"))
	require.NoError(t, err)
	disk.SetCapacity(2 * testSegmentBytes)
	require.NoError(t, l.Roll(0))
	require.NoError(t, l.Close())
	records, err := replayAll(disk, 1)
	require.NoError(t, err)
	require.Equal(t, []record{{At(1, headerSize), "fits"}}, records)
}
