package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// OS is the real disk. What it creates only its owner can read.
var OS FS = osFS{}

type osFS struct{}

func (osFS) Create(name string) (File, error) { return openFile(name, unix.O_CREAT|unix.O_TRUNC) }
func (osFS) Open(name string) (File, error)   { return openFile(name, 0) }
func (osFS) Rename(from, to string) error     { return os.Rename(from, to) }
func (osFS) Remove(name string) error         { return os.Remove(name) }

// openFile avoids os.OpenFile, which spends several system calls on offering the file to the poller.
func openFile(name string, flags int) (File, error) {
	var fd int
	err := call("open", name, func() (err error) {
		fd, err = unix.Open(name, flags|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return nil, err
	}
	return osFile{os.NewFile(uintptr(fd), name)}, nil
}

func (o osFS) MkdirAll(dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	if _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err := o.MkdirAll(parent); err != nil {
			return err
		}
	}
	_, statErr := os.Stat(dir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// A directory that exists may come from a process that died before it synced,
	// or from an administrator, under a parent that we may not read.
	if err := o.SyncDir(parent); statErr != nil || !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

func (osFS) List(dir string) ([]Entry, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, entry := range found {
		info, err := entry.Info()
		switch {
		case errors.Is(err, fs.ErrNotExist): // removed meanwhile
		case err != nil:
			return nil, err
		case !info.IsDir():
			entries = append(entries, Entry{Name: entry.Name(), Size: info.Size()})
		}
	}
	return entries, nil
}

func (osFS) SyncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (osFS) Free(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := call("statfs", dir, func() error { return unix.Statfs(dir, &stat) }); err != nil {
		return 0, err
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil
}

type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// growWithZeros reserves blocks where the file system has no call for it.
func (f osFile) growWithZeros(size int64) error {
	end, err := f.Size()
	zeros := make([]byte, 256<<10)
	for ; err == nil && end < size; end += int64(len(zeros)) {
		_, err = f.WriteAt(zeros[:min(int64(len(zeros)), size-end)], end)
	}
	return err
}

// call repeats a system call that a signal interrupted, and names the file in its error.
func call(op, name string, syscall func() error) error {
	for {
		switch err := syscall(); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &fs.PathError{Op: op, Path: name, Err: err}
		}
	}
}
