package node_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/vfs/simfs"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/node"
	"github.com/siltmq/silt/tiering/buckettest"
)

var seed = flag.Uint64("seed", 1, "chooses the workloads, and what a crash keeps")

func rngFor(i int) *rand.Rand { return rand.New(rand.NewPCG(*seed, uint64(i))) }

// moment is the world as kill -9 leaves it just before a change.
type moment struct {
	*world
	before simfs.Op
}

// momentsOf gives every moment of a run, and its end.
func momentsOf(w *world, run func()) (moments []moment) {
	var mu sync.Mutex
	w.watch(func(op simfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		moments = append(moments, moment{w.killed(), op})
		return nil
	})
	run()
	return append(moments, moment{w.killed(), simfs.Op{Kind: "end"}})
}

func momentsOfLife(t *testing.T, durability string, rounds int) []moment {
	w := newWorld()
	w.durability = durability
	return momentsOf(w, func() {
		_, err := w.live(t, *seed, rounds)
		require.NoError(t, err)
	})
}

func atEach(t *testing.T, moments []moment, test func(*testing.T, *world, *rand.Rand)) {
	t.Logf("%d moments", len(moments))
	inParallel(t, len(moments), 32, func(i int) string {
		return fmt.Sprintf("%d before %s %s", i, moments[i].before.Kind, strings.ReplaceAll(moments[i].before.Name, "/", "."))
	}, func(t *testing.T, i int) { test(t, moments[i].world, rngFor(i)) })
}

func TestPowerLossAtEveryChange(t *testing.T) {
	t.Parallel()
	moments := momentsOfLife(t, node.DurabilityDisk, 2)
	did := map[string]bool{}
	for _, m := range moments {
		did[string(m.before.Kind)+filepath.Ext(m.before.Name)] = true
	}
	for _, change := range []string{"rename.seg", "remove.seg", "bucket create", "bucket replace", "bucket delete"} {
		require.True(t, did[change], "the workload never comes to %s", change)
	}
	atEach(t, moments, func(t *testing.T, w *world, rng *rand.Rand) {
		w.crashed(nil).recovers(t)
		torn := w.crashed(rng)
		torn.recovers(t)
		if rng.IntN(10) == 0 {
			torn.loseDisk()
			require.NoError(t, torn.ledger.readBack(start(t, torn.config())))
		}
	})
}

// What the killed process left unsynced looks durable to the next. With the bucket down, that one syncs the least.
func TestKillThenPowerLoss(t *testing.T) {
	t.Parallel()
	var started atomic.Int32
	atEach(t, momentsOfLife(t, node.DurabilityDisk, 1), func(t *testing.T, w *world, _ *rand.Rand) {
		w.watch(func(simfs.Op) error { return nil })
		w.gate.Down()
		s, err := tryStart(t, w.config())
		if err != nil {
			require.ErrorContains(t, err, "needs the bucket")
			return
		}
		started.Add(1)
		require.NoError(t, w.ledger.send(s, "between", []byte("acknowledged by the second process")))
		image := w.crashed(nil)
		s.abandon()
		image.recovers(t)
	})
	require.Positive(t, started.Load())
}

func TestKillLosesNothingUnderBuffered(t *testing.T) {
	t.Parallel()
	atEach(t, momentsOfLife(t, node.DurabilityBuffered, 1), func(t *testing.T, w *world, _ *rand.Rand) { w.recovers(t) })
}

func TestPowerLossDuringRecovery(t *testing.T) {
	t.Parallel()
	var during []moment
	moments := momentsOfLife(t, node.DurabilityDisk, 2)
	for i := 1; i <= 4; i++ {
		w := moments[i*len(moments)/6].world
		if i%2 == 0 {
			w = w.crashed(rngFor(i))
		}
		during = append(during, momentsOf(w, func() { require.NoError(t, start(t, w.config()).stop()) })...)
	}
	atEach(t, during, func(t *testing.T, w *world, rng *rand.Rand) { w.crashed(rng).recovers(t) })
}

func TestConsumerSeesNothingBeforeItsSync(t *testing.T) {
	w := newWorld()
	s := start(t, w.config())
	require.NoError(t, w.ledger.send(s, "orders", []byte("durable")))
	require.NoError(t, w.ledger.consume(s, "orders", patience, always))

	held, sent := make(chan struct{}), make(chan error, 1)
	release := sync.OnceFunc(func() { close(held) })
	defer release()
	w.disk.SetHook(func(op simfs.Op) error {
		if op.Kind == simfs.Sync {
			<-held
		}
		return nil
	})
	before := s.status(t).GetOpenBytes()
	// A body this large goes to the file at once, where a read would find it.
	go func() { sent <- w.ledger.send(s, "orders", make([]byte, 40_000)) }()
	require.Eventually(t, func() bool { return s.status(t).GetOpenBytes() >= before+40_000 }, patience, tick)

	read, err := s.Read(s.ctx, &siltv1.ReadRequest{Topic: "orders"})
	require.NoError(t, err)
	require.Len(t, read.GetMessages(), 1)
	received, err := w.ledger.receive(s, "orders", patience, 0)
	require.NoError(t, err)
	require.Empty(t, received)
	require.Empty(t, sent)
	release()
	require.NoError(t, <-sent)
}

// failOnce fails one change, and notes whether a file whose sync failed is synced again.
type failOnce struct {
	mu       sync.Mutex
	left     int
	poisoned string
	retried  bool
}

func (f *failOnce) before(op simfs.Op) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if op.Name == f.poisoned {
		if f.retried = f.retried || op.Kind == simfs.Sync; op.Kind == simfs.Create {
			f.poisoned = "" // it is written again from nothing
		}
	}
	if f.left--; f.left != -1 {
		return nil
	}
	if op.Kind == simfs.Sync {
		f.poisoned = op.Name
	}
	if op.Step == 0 {
		return buckettest.ErrInjected
	}
	return syscall.EIO
}

func TestFailureOfEveryChange(t *testing.T) {
	t.Parallel()
	changes := len(momentsOfLife(t, node.DurabilityDisk, 1))
	t.Logf("%d changes", changes)
	inParallel(t, changes, 32, func(i int) string { return fmt.Sprint(i) }, func(t *testing.T, i int) {
		w, fault := newWorld(), &failOnce{left: i}
		w.watch(fault.before)
		s, err := w.live(t, *seed, 1)
		require.NotErrorIs(t, err, errWrong)
		if s != nil {
			s.abandon()
		}
		assert.False(t, fault.retried, "%s was synced again after a failed sync", fault.poisoned)
		if err == nil {
			require.Equal(t, referredKeys(t, w.store), w.store.Keys())
		}

		// The next process still sees pages that the failed sync gave up, and must not count on them.
		w = w.killed()
		w.watch(func(op simfs.Op) error {
			if strings.Contains(op.Name, "/segments/") {
				return buckettest.ErrInjected // or the bucket would hide their loss
			}
			return nil
		})
		s = start(t, w.config())
		require.NoError(t, w.ledger.readBack(s))
		image := w.crashed(nil)
		s.abandon()
		image.recovers(t)
	})
}
