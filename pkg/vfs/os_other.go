//go:build !linux

package vfs

// Sync is that of os.File, which on macOS is F_FULLFSYNC.

func (f osFile) Allocate(size int64) error { return f.growWithZeros(size) }

func (osFile) StartSync(_, _ int64) {}
