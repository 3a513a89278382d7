// Package simfs is a file system in memory that can fail any change and lose power.
//
// It keeps apart what is visible and what is durable. File content becomes
// durable by Sync, in sectors of 512 bytes; a name, by SyncDir of its directory.
// Of the rest, a crash may keep any part.
package simfs

import (
	"cmp"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/siltmq/silt/pkg/vfs"
)

// Kind is a kind of change.
type Kind string

// The changes that a Hook sees.
const (
	Write    Kind = "write"
	Sync     Kind = "sync"
	Allocate Kind = "allocate"
	Truncate Kind = "truncate"
	Create   Kind = "create"
	Rename   Kind = "rename"
	Remove   Kind = "remove"
	SyncDir  Kind = "syncdir"
)

// Op is a change that is about to be made.
type Op struct {
	Kind Kind
	// Name is the name that a file was opened under, or the old name in a rename.
	Name string
	// Step counts the changes tried on this FS, from 1.
	Step int
}

// Hook runs before each change, and fails it by returning an error. It runs on
// the caller's goroutine with no lock held, so it may block, or call Crash.
type Hook func(Op) error

const defaultCapacity = 1 << 40

// FS implements vfs.FS. It is safe for concurrent use.
type FS struct {
	mu       sync.Mutex
	dirs     map[string]bool
	visible  map[string]*inode
	durable  map[string]*inode
	unsynced []nameChange // in order; these turn durable into visible
	capacity int64
	hook     Hook
	steps    int
}

// nameChange is a creation if it has no from, a removal if it has no to, and otherwise a rename.
type nameChange struct {
	from, to string
	node     *inode
}

func (c nameChange) apply(names map[string]*inode) {
	if names[c.from] == c.node {
		delete(names, c.from)
	}
	if c.to != "" {
		names[c.to] = c.node
	}
}

// New returns an empty file system of 1 TiB.
func New() *FS {
	return &FS{
		dirs:     map[string]bool{"/": true, ".": true},
		visible:  map[string]*inode{},
		durable:  map[string]*inode{},
		capacity: defaultCapacity,
	}
}

// SetHook replaces the hook. Nil removes it.
func (f *FS) SetHook(hook Hook) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hook = hook
}

// FailAt sets a hook that fails one step.
func (f *FS) FailAt(step int, err error) {
	f.SetHook(func(op Op) error {
		if op.Step == step {
			return err
		}
		return nil
	})
}

// Steps gives the number of changes tried so far.
func (f *FS) Steps() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.steps
}

// SetCapacity limits the sum of the files' sizes. A file that would grow past it gets ENOSPC, and does not change.
func (f *FS) SetCapacity(size int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = size
}

// Used gives the sum of the files' sizes.
func (f *FS) Used() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.used()
}

func (f *FS) used() (total int64) {
	for _, node := range f.visible {
		total += node.visible.size
	}
	return total
}

func (f *FS) free() int64 { return max(f.capacity-f.used(), 0) }

// announce counts a change and asks the hook about it.
func (f *FS) announce(kind Kind, name string) error {
	f.mu.Lock()
	f.steps++
	hook, op := f.hook, Op{Kind: kind, Name: name, Step: f.steps}
	f.mu.Unlock()
	if hook == nil {
		return nil
	}
	return hook(op)
}

// change runs apply under the lock, if the hook allows.
func (f *FS) change(kind Kind, name string, apply func() error) error {
	if err := f.announce(kind, name); err != nil {
		return pathError(string(kind), name, err)
	}
	return f.locked(string(kind), name, apply)
}

func (f *FS) locked(op, name string, run func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return pathError(op, name, run())
}

func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

func (f *FS) changeName(change nameChange) error {
	switch {
	case change.node == nil, change.to != "" && !f.dirs[filepath.Dir(change.to)]:
		return syscall.ENOENT
	case f.dirs[change.to]:
		return syscall.EISDIR
	}
	change.apply(f.visible)
	f.unsynced = append(f.unsynced, change)
	return nil
}

// Create implements vfs.FS.
func (f *FS) Create(name string) (vfs.File, error) {
	opened := &file{disk: f, name: filepath.Clean(name)}
	err := f.change(Create, opened.name, func() error {
		if opened.node = f.visible[opened.name]; opened.node != nil {
			opened.node.resize(0)
			return nil
		}
		opened.node = newInode(content{})
		return f.changeName(nameChange{to: opened.name, node: opened.node})
	})
	if err != nil {
		return nil, err
	}
	return opened, nil
}

// Open implements vfs.FS.
func (f *FS) Open(name string) (vfs.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	name = filepath.Clean(name)
	if node := f.visible[name]; node != nil {
		return &file{disk: f, name: name, node: node}, nil
	}
	return nil, pathError("open", name, syscall.ENOENT)
}

// Rename implements vfs.FS, for files only.
func (f *FS) Rename(from, to string) error {
	from = filepath.Clean(from)
	return f.change(Rename, from, func() error {
		return f.changeName(nameChange{from: from, to: filepath.Clean(to), node: f.visible[from]})
	})
}

// Remove implements vfs.FS, for files only.
func (f *FS) Remove(name string) error {
	name = filepath.Clean(name)
	return f.change(Remove, name, func() error { return f.changeName(nameChange{from: name, node: f.visible[name]}) })
}

// MkdirAll implements vfs.FS. The hook does not see it.
func (f *FS) MkdirAll(dir string) error {
	dir = filepath.Clean(dir)
	return f.locked("mkdir", dir, func() error {
		var missing []string
		for name := dir; !f.dirs[name]; name = filepath.Dir(name) {
			if f.visible[name] != nil {
				return syscall.ENOTDIR
			}
			missing = append(missing, name)
		}
		for _, name := range missing {
			f.dirs[name] = true
		}
		return nil
	})
}

func (f *FS) checkDir(dir string) error {
	if !f.dirs[dir] {
		return syscall.ENOENT
	}
	return nil
}

// List implements vfs.FS.
func (f *FS) List(dir string) (entries []vfs.Entry, err error) {
	dir = filepath.Clean(dir)
	err = f.locked("list", dir, func() error {
		for _, name := range slices.Sorted(maps.Keys(f.visible)) {
			if filepath.Dir(name) == dir {
				entries = append(entries, vfs.Entry{Name: filepath.Base(name), Size: f.visible[name].visible.size})
			}
		}
		return f.checkDir(dir)
	})
	return entries, err
}

// SyncDir implements vfs.FS. A rename between directories is atomic, so
// syncing either settles it, and with it the earlier changes of the other.
func (f *FS) SyncDir(dir string) error {
	dir = filepath.Clean(dir)
	return f.change(SyncDir, dir, func() error {
		syncing := map[string]bool{dir: true}
		var settled, rest []nameChange
		for _, change := range slices.Backward(f.unsynced) {
			from, to := filepath.Dir(cmp.Or(change.from, change.to)), filepath.Dir(cmp.Or(change.to, change.from))
			if syncing[from] || syncing[to] {
				syncing[from], syncing[to] = true, true
				settled = append(settled, change)
			} else {
				rest = append(rest, change)
			}
		}
		for _, change := range slices.Backward(settled) {
			change.apply(f.durable)
		}
		slices.Reverse(rest)
		f.unsynced = rest
		return f.checkDir(dir)
	})
}

// Free implements vfs.FS.
func (f *FS) Free(dir string) (free int64, err error) {
	err = f.locked("statfs", dir, func() error {
		free = f.free()
		return f.checkDir(filepath.Clean(dir))
	})
	return free, err
}

// FlipBit inverts bit number bit%8 of the file's byte bit/8, in memory and on the disk alike.
func (f *FS) FlipBit(name string, bit int64) error {
	return f.locked("flip a bit of", name, func() error {
		node := f.visible[filepath.Clean(name)]
		switch {
		case node == nil:
			return syscall.ENOENT
		case bit < 0 || bit/8 >= node.visible.size:
			return syscall.EINVAL
		}
		node.visible.flip(bit)
		node.durable.flip(bit)
		return nil
	})
}
