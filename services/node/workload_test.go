package node_test

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/siltmq/silt/pkg/vfs/simfs"
	"github.com/siltmq/silt/services/node"
	"github.com/siltmq/silt/tiering/buckettest"
)

// world is a disk, a bucket, and what has been promised about them.
type world struct {
	disk   *simfs.FS
	store  *buckettest.Memory
	ledger *ledger
	// gate is how the node reaches the store.
	gate *buckettest.Faulty
	// hook is given to every disk that the world comes to have.
	hook       simfs.Hook
	durability string
}

func newWorld() *world { return worldOf(simfs.New(), buckettest.NewMemory(), newLedger()) }

func worldOf(disk *simfs.FS, store *buckettest.Memory, promises *ledger) *world {
	return &world{disk: disk, store: store, ledger: promises, gate: buckettest.NewFaulty(store), durability: node.DurabilityDisk}
}

func (w *world) config() node.Config {
	config := configFor(w.disk, w.gate)
	config.Durability = w.durability
	return config
}

// killed gives what kill -9 would leave now. While hooks that take the ledger's
// mutex are set, nothing that depends on a change can happen between the copies.
func (w *world) killed() *world {
	w.ledger.mu.Lock()
	defer w.ledger.mu.Unlock()
	return worldOf(w.disk.Kill(), w.store.Clone(), w.ledger.cloneLocked())
}

// crashed is killed, followed by the loss of power: of all that was not synced if rng is nil.
func (w *world) crashed(rng *rand.Rand) *world {
	image := w.killed()
	if rng == nil {
		image.disk = image.disk.CrashLosingUnsynced()
	} else {
		image.disk = image.disk.Crash(rng)
	}
	return image
}

// watch calls before ahead of every change to the disk or the bucket. It may fail a change to the disk.
func (w *world) watch(before func(simfs.Op) error) {
	w.hook = func(op simfs.Op) error {
		err := before(op)
		w.ledger.mu.Lock()
		defer w.ledger.mu.Unlock()
		return err
	}
	w.disk.SetHook(w.hook)
	w.gate.SetHook(func(request buckettest.Request) buckettest.Fault {
		if request.Kind == buckettest.Create || request.Kind == buckettest.Replace || request.Kind == buckettest.Delete {
			return buckettest.Fault{Err: w.hook(simfs.Op{Kind: simfs.Kind("bucket " + request.Kind), Name: request.Key})}
		}
		return buckettest.Fault{}
	})
}

// recovers requires that a node starts, keeps every promise, and stops leaving no stray object.
func (w *world) recovers(t *testing.T) {
	t.Helper()
	s := start(t, w.config())
	w.ledger.audit(t, s)
	s.stopTidily(t, w.store)
}

func (w *world) loseDisk() {
	w.ledger.mu.Lock()
	defer w.ledger.mu.Unlock()
	w.disk = simfs.New()
	w.disk.SetHook(w.hook)
}

// workload is a store's life from its first start.
type workload struct {
	*world
	t      *testing.T
	rng    *rand.Rand
	rounds int
	server *server
}

// live runs a workload as far as its first failure.
func (w *world) live(t *testing.T, seed uint64, rounds int) (*server, error) {
	l := &workload{world: w, t: t, rng: rand.New(rand.NewPCG(seed, 0)), rounds: rounds}
	deleteAudit := func() error { return w.ledger.deleteTopic(l.server, "audit") }
	loseDisk := func() error { w.loseDisk(); return nil }
	for _, step := range []func() error{
		l.start, l.traffic("orders", "audit", "mail"), l.offload, l.traffic("audit"), l.offload, deleteAudit, l.traffic("orders"), l.stop,
		l.start, l.traffic("mail"), l.stop,
		loseDisk, l.start, l.traffic("orders"), l.stop,
	} {
		if err := step(); err != nil {
			return l.server, err
		}
	}
	return l.server, nil
}

func (l *workload) start() (err error) {
	l.server, err = tryStart(l.t, l.config())
	return err
}

func (l *workload) stop() error    { return l.server.stop() }
func (l *workload) offload() error { return l.server.offload() }

func (l *workload) traffic(topics ...string) func() error {
	return func() error {
		for range l.rounds {
			for _, topic := range topics {
				if err := l.exchange(topic); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// exchange sends a batch while a consumer waits for it, so that the consumer may see it before the sender hears.
func (l *workload) exchange(topic string) error {
	sizes := []int{0, 10, 600, 5000, 14_000, 14_000, 33_000, segmentBytes + 100}
	bodies := make([][]byte, 1+l.rng.IntN(3))
	for i := range bodies {
		bodies[i] = []func(*rand.Rand, int) []byte{randomBody, compressibleBody}[l.rng.IntN(2)](l.rng, sizes[l.rng.IntN(len(sizes)>>min(i, 1))])
	}
	sent := make(chan error)
	go func() { sent <- l.ledger.send(l.server, topic, bodies...) }()
	choices := rand.New(rand.NewPCG(l.rng.Uint64(), 0))
	err := l.ledger.consume(l.server, topic, 100*time.Millisecond, func() bool { return choices.IntN(3) > 0 })
	return errors.Join(err, <-sent)
}
