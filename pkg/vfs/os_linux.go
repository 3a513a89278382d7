package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

func (f osFile) Allocate(size int64) error {
	if size == 0 {
		return nil
	}
	err := f.control("fallocate", func(fd int) error { return unix.Fallocate(fd, 0, 0, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		return f.growWithZeros(size)
	}
	return err
}

func (f osFile) StartSync(offset, length int64) {
	// Without a wait flag this consumes no write error, so Sync still reports it.
	_ = f.control("sync_file_range", func(fd int) error {
		return unix.SyncFileRange(fd, offset, length, unix.SYNC_FILE_RANGE_WRITE)
	})
}

func (f osFile) Sync() error { return f.control("fdatasync", unix.Fdatasync) }

// control keeps the descriptor from being closed and reused during a system call.
func (f osFile) control(op string, syscall func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		err = call(op, f.Name(), func() error { return syscall(int(fd)) })
	})
	return errors.Join(closed, err)
}
