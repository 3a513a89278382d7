package simfs

import (
	"maps"
	"math/rand/v2"
	"slices"
)

func everything() bool { return true }
func nothing() bool    { return false }

// Crash returns the file system as it might be after power loss now: what was
// synced, and a random part of the rest. Like the other images it is
// independent of f, which goes on working, and has f's capacity but no hook.
func (f *FS) Crash(rng *rand.Rand) *FS {
	// Shares near both ends matter: one lost sector among many is a case of its own.
	share := []float64{0, 0.1, 0.5, 0.5, 0.9, 0.99, 1}[rng.IntN(7)]
	return f.crash(func() bool { return rng.IntN(2) == 0 }, func() bool { return rng.Float64() < share })
}

// CrashLosingUnsynced is the Crash that keeps only what was synced.
func (f *FS) CrashLosingUnsynced() *FS { return f.crash(nothing, nothing) }

// CrashKeepingUnsynced is the Crash that keeps everything, except what a failed Sync gave up.
func (f *FS) CrashKeepingUnsynced() *FS { return f.crash(everything, everything) }

func (f *FS) crash(keepName, keepEdit func() bool) *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	names := maps.Clone(f.durable)
	for _, change := range f.unsynced {
		if keepName() {
			// A file has one name, even if the rename before this change was lost.
			maps.DeleteFunc(names, func(_ string, node *inode) bool { return node == change.node })
			change.apply(names)
		}
	}
	image := f.emptyImage()
	for _, name := range slices.Sorted(maps.Keys(names)) { // sorted, so that a seed repeats
		survived := names[name].durable.clone()
		survived.replay(names[name].unsynced, keepEdit)
		image.visible[name] = newInode(survived)
	}
	image.durable = maps.Clone(image.visible)
	return image
}

// Kill returns the file system as the next process finds it after kill -9:
// all that was written is visible, but what was not synced can still be lost.
func (f *FS) Kill() *FS {
	f.mu.Lock()
	defer f.mu.Unlock()
	image := f.emptyImage()
	copies := map[*inode]*inode{}
	copyOf := func(node *inode) *inode {
		if copies[node] == nil {
			copies[node] = node.clone()
		}
		return copies[node]
	}
	for name, node := range f.visible {
		image.visible[name] = copyOf(node)
	}
	for name, node := range f.durable {
		image.durable[name] = copyOf(node)
	}
	for _, change := range f.unsynced {
		change.node = copyOf(change.node)
		image.unsynced = append(image.unsynced, change)
	}
	return image
}

func (f *FS) emptyImage() *FS {
	image := New()
	image.dirs, image.capacity = maps.Clone(f.dirs), f.capacity
	return image
}
