package journal

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/vfs/simfs"
	"github.com/siltmq/silt/tiering/bucket"
	"github.com/siltmq/silt/tiering/buckettest"
)

func TestRenameOfAKilledProcessIsMadeDurableBeforeItIsTrusted(t *testing.T) {
	r := newRig(t)
	var killed *simfs.FS
	r.disk.SetHook(func(op simfs.Op) error {
		if op.Kind == simfs.SyncDir && op.Name == "/j" {
			killed = r.disk.Kill() // in the end, just before the identity that says "held" is durable
		}
		return nil
	})
	r.open().abandon()

	// Neither a claim nor a checkpoint gets to sync the directory in passing.
	r.gate.Down()
	r.disk = killed
	r.disk.SetHook(func(op simfs.Op) error {
		if strings.HasSuffix(op.Name, checkpointFile+".new") {
			return syscall.EIO
		}
		return nil
	})
	r.open().send(1, 1, 10)
	r.disk = r.disk.CrashLosingUnsynced()
	r.abandon()
	r.gate.Heal()
	r.open().requireIntact()
}

// lateBucket fails a number of writes of the head, and lets the first land just before the write that follows them.
type lateBucket struct {
	bucket.Bucket
	failures int
	late     func()
}

func (b *lateBucket) Replace(ctx context.Context, key string, data []byte, old bucket.Version) (bucket.Version, error) {
	if b.late == nil {
		b.late = sync.OnceFunc(func() { _, _ = b.Bucket.Replace(context.Background(), key, data, old) })
	}
	if b.failures--; b.failures >= 0 {
		return "", buckettest.ErrInjected
	}
	b.late()
	return b.Bucket.Replace(ctx, key, data, old)
}

func TestClaimThatLandsLateDoesNotLockTheDirectoryOut(t *testing.T) {
	r := newRig(t).open()
	r.send(1, 1, 10)
	r.abandon()
	r.gate = buckettest.NewFaulty(&lateBucket{Bucket: r.store, failures: 1})
	r.open().stop()
	r.open().requireIntact()
}

func TestStopWhoseLastWriteLandsLateDoesNotFailTheNextStart(t *testing.T) {
	r := newRig(t)
	late := &lateBucket{Bucket: r.store, late: func() {}}
	r.gate = buckettest.NewFaulty(late)
	r.open().send(1, 1, 10)
	r.offloadAll()
	late.failures, late.late = 4, nil
	require.Error(t, r.close(t.Context(), true))
	r.open().requireIntact()
}

func TestStaleCopyWithADamagedManifestLeavesTheHeadAlone(t *testing.T) {
	r := newRig(t).open()
	r.send(1, 1, 10)
	stale := r.disk.Kill()
	for range 3 {
		r.send(1, 1, 10)
		r.offloadAll()
	}
	head := r.store.Object("j/head")
	require.NoError(t, stale.FlipBit("/j/"+manifestFile, 0))
	other := &rig{t: t, name: r.name, disk: stale, gate: r.gate}
	require.Error(t, other.tryOpen())
	require.Equal(t, head, r.store.Object("j/head"))
	r.stop()
}

func TestCopyThatIsBehindInACompanionTakesNoHead(t *testing.T) {
	quiet, busy := newRig(t).open(), newRig(t)
	busy.name, busy.disk, busy.gate = "busy", quiet.disk, quiet.gate
	busy.open().send(1, 1, 10)
	copyOf := func(disk *simfs.FS) *rig {
		companion := busy.config
		companion.Disk = disk
		return &rig{t: t, name: quiet.name, disk: disk, gate: quiet.gate, companions: []Config{companion}}
	}
	stale := copyOf(quiet.disk.Kill())
	busy.offloadAll()
	head := quiet.store.Object("j/head")
	require.ErrorContains(t, stale.tryOpen(), "/busy is behind")

	quiet.gate.Down()
	stale.open()
	quiet.gate.Heal()
	require.ErrorContains(t, stale.Offload(t.Context()), "/busy is behind")
	require.Equal(t, head, quiet.store.Object("j/head"))

	copyOf(quiet.disk.Kill()).open().stop()
}

func TestFailedSaveLeavesNoStrayIndexObject(t *testing.T) {
	r := newRig(t).open()
	var failed atomic.Bool
	r.disk.SetHook(func(op simfs.Op) error {
		if strings.HasSuffix(op.Name, manifestFile+".new") && len(r.keys("indexes")) > 0 && !failed.Swap(true) {
			return syscall.EIO
		}
		return nil
	})
	for !failed.Load() {
		r.send(1, 1, 10)
		r.offloadAll()
	}
	r.stop()
	require.Len(t, r.keys("indexes"), len(r.archive.Manifest().GetIndexes()))
}
