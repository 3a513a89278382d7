package simfs

import (
	"io"
	"io/fs"
	"syscall"
)

type file struct {
	disk   *FS
	name   string
	node   *inode
	closed bool
}

// use runs action under the lock, if the file is open and position is not negative.
func (f *file) use(op string, position int64, action func() error) error {
	return f.disk.locked(op, f.name, func() error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case position < 0:
			return syscall.EINVAL
		}
		return action()
	})
}

// change runs apply if the hook allows, and there is room for the file to reach end.
func (f *file) change(kind Kind, position, end int64, apply func()) error {
	if err := f.disk.announce(kind, f.name); err != nil {
		return pathError(string(kind), f.name, err)
	}
	return f.use(string(kind), position, func() error {
		if growth := end - f.node.visible.size; growth > 0 && growth > f.disk.free() {
			return syscall.ENOSPC
		}
		apply()
		return nil
	})
}

func (f *file) ReadAt(dst []byte, offset int64) (read int, err error) {
	err = f.use("read", offset, func() error {
		read = f.node.visible.readAt(dst, offset)
		return nil
	})
	if err == nil && read < len(dst) {
		err = io.EOF
	}
	return read, err
}

func (f *file) WriteAt(data []byte, offset int64) (written int, err error) {
	err = f.change(Write, offset, offset+int64(len(data)), func() {
		f.node.writeAt(data, offset)
		written = len(data)
	})
	return written, err
}

func (f *file) Allocate(size int64) error {
	return f.change(Allocate, size, size, func() { f.node.resize(max(size, f.node.visible.size)) })
}

func (f *file) Truncate(size int64) error {
	return f.change(Truncate, size, size, func() { f.node.resize(size) })
}

func (f *file) Size() (size int64, err error) {
	err = f.use("stat", 0, func() error {
		size = f.node.visible.size
		return nil
	})
	return size, err
}

func (*file) StartSync(_, _ int64) {}

func (f *file) Sync() error {
	injected := f.disk.announce(Sync, f.name)
	return f.use(string(Sync), 0, func() error {
		if injected != nil {
			f.node.failSync()
		} else {
			f.node.sync()
		}
		return injected
	})
}

func (f *file) Close() error {
	return f.use("close", 0, func() error {
		f.closed = true
		return nil
	})
}
