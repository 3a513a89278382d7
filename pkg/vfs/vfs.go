// Package vfs is the seam through which the log and its checkpoints reach the
// disk, so that tests can fail any call and cut the power.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
)

// FS is a file system. A created, renamed or removed name survives power loss
// only after SyncDir of its directory.
type FS interface {
	// Create opens an empty file for reading and writing, emptying any that has the name.
	Create(name string) (File, error)
	// Open opens an existing file for reading and writing.
	Open(name string) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	// MkdirAll makes a directory and its parents, durably.
	MkdirAll(dir string) error
	// List gives the files of a directory, sorted by name.
	List(dir string) ([]Entry, error)
	SyncDir(dir string) error
	// Free gives the bytes still available on the disk that holds dir.
	Free(dir string) (int64, error)
}

// Entry is one file of a directory.
type Entry struct {
	Name string
	Size int64
}

// File is an open file, safe for concurrent use. Its content and size survive
// power loss only after Sync.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Allocate grows the file to at least size and reserves its blocks, so that writes below size find room.
	Allocate(size int64) error
	Truncate(size int64) error
	Size() (int64, error)
	// StartSync hints that a range will be synced soon. It promises nothing.
	StartSync(offset, length int64)
	Sync() error
}

// ReadFile reads a whole file.
func ReadFile(disk FS, name string) ([]byte, error) {
	file, err := disk.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, 0, size))
}

// ReplaceFile durably gives name the parts, end to end, as its content. After a crash the file has its old content or the new, whole.
func ReplaceFile(disk FS, name string, parts ...[]byte) error {
	temporary := name + ".new"
	file, err := disk.Create(temporary)
	if err != nil {
		return err
	}
	for size := 0; len(parts) > 0 && err == nil; size, parts = size+len(parts[0]), parts[1:] {
		_, err = file.WriteAt(parts[0], int64(size))
	}
	if err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := disk.Rename(temporary, name); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(name))
}

// RemoveIfPresent removes a file that may already be gone.
func RemoveIfPresent(disk FS, name string) error {
	if err := disk.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
