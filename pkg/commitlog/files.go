package commitlog

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/siltmq/silt/pkg/vfs"
)

const (
	segmentSuffix = ".seg"
	freeSuffix    = ".free"
	// maxFreeFiles bounds the retired files kept for reuse. Overwriting one is
	// about twice as fast as filling new blocks.
	maxFreeFiles = 2
	// crampedSegmentBytes is the size to make do with on a full disk, so that acks and deletions still fit.
	crampedSegmentBytes = 32 << 10
	roomLeft            = 1 << 20
)

// Segment describes a sealed segment.
type Segment struct {
	Number uint64
	// Size is the room that it takes on the disk.
	Size int64
}

// openSegment is a segment that is being written, or is ready to be.
type openSegment struct {
	file         vfs.File
	number, seed uint64
	capacity     int64
	// written is how far the file's blocks have held data, in this use or an earlier one.
	written int64
	// end is set by the seal.
	end int64
}

type freeFile struct {
	path    string
	written int64
}

// files owns the log's directory: it makes, lists and recycles segment files.
type files struct {
	disk         vfs.FS
	dir          string
	segmentBytes int64

	mu     sync.Mutex
	sealed []Segment
	free   []freeFile
}

func (f *files) path(number uint64) string {
	return filepath.Join(f.dir, fmt.Sprintf("%016d%s", number, segmentSuffix))
}

func (f *files) newFreePath() string { return filepath.Join(f.dir, rand.Text()+freeSuffix) }

// load lists the directory. Every segment counts as sealed until recovery says otherwise.
func (f *files) load() error {
	entries, err := f.disk.List(f.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name, freeSuffix) {
			f.free = append(f.free, freeFile{path: filepath.Join(f.dir, entry.Name)})
		} else if digits, ok := strings.CutSuffix(entry.Name, segmentSuffix); ok {
			number, err := strconv.ParseUint(digits, 10, 64)
			if err != nil {
				return fmt.Errorf("%s in %s is not a segment of this log", entry.Name, f.dir)
			}
			f.sealed = append(f.sealed, Segment{Number: number, Size: entry.Size})
		}
	}
	return nil
}

// prepare makes a durable, empty, freshly seeded segment.
func (f *files) prepare(number uint64) (*openSegment, error) {
	source, file, err := f.takeFreeFile()
	if err != nil {
		return nil, err
	}
	var seed [8]byte
	rand.Read(seed[:])
	segment := &openSegment{file: file, number: number, seed: le.Uint64(seed[:]), written: source.written}
	if err := f.initialise(segment, source.path); err != nil {
		return nil, errors.Join(err, file.Close(), vfs.RemoveIfPresent(f.disk, source.path))
	}
	return segment, nil
}

func (f *files) takeFreeFile() (source freeFile, file vfs.File, err error) {
	f.mu.Lock()
	if last := len(f.free) - 1; last >= 0 {
		source, f.free = f.free[last], f.free[:last]
	}
	f.mu.Unlock()
	if source.path == "" {
		source.path = f.newFreePath()
		file, err = f.disk.Create(source.path)
		return source, file, err
	}
	// The file must have lost its old name for good before it gets a new header.
	if err := f.disk.SyncDir(f.dir); err != nil {
		return source, nil, err
	}
	file, err = f.disk.Open(source.path)
	return source, file, err
}

func (f *files) initialise(segment *openSegment, path string) error {
	segment.capacity = f.segmentBytes
	err := f.allocateLeavingRoom(segment.file, segment.capacity)
	if errors.Is(err, syscall.ENOSPC) {
		segment.capacity = min(segment.capacity, crampedSegmentBytes)
		err = errors.Join(segment.file.Truncate(segment.capacity), segment.file.Allocate(segment.capacity))
	}
	if err != nil {
		return err
	}
	if _, err := segment.file.WriteAt(encodeHeader(segment.number, segment.seed), 0); err != nil {
		return err
	}
	if err := segment.file.Sync(); err != nil {
		return err
	}
	if err := f.disk.Rename(path, f.path(segment.number)); err != nil {
		return err
	}
	return f.disk.SyncDir(f.dir)
}

// allocateLeavingRoom does not take the last of the disk, which checkpoints and the bucket may need.
func (f *files) allocateLeavingRoom(file vfs.File, size int64) error {
	has, err := file.Size()
	if err != nil {
		return err
	}
	free, err := f.disk.Free(f.dir)
	if err != nil {
		return err
	}
	if has < size && free-(size-has) < min(size, roomLeft) {
		return syscall.ENOSPC
	}
	return file.Allocate(size)
}

// finish closes a segment whose seal is durable, and gives back most of the room that it did not use.
func (f *files) finish(segment *openSegment) error {
	size := segment.capacity
	if segment.end < size/2 && segment.file.Truncate(segment.end) == nil {
		size = segment.end
	}
	f.mu.Lock()
	f.sealed = append(f.sealed, Segment{Number: segment.number, Size: size})
	f.mu.Unlock()
	return segment.file.Close()
}

func (f *files) find(number uint64) (int, bool) {
	return slices.BinarySearchFunc(f.sealed, number, func(s Segment, number uint64) int { return cmp.Compare(s.Number, number) })
}

// Sealed lists the segments whose seal is durable, oldest first.
func (f *files) Sealed() []Segment {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.sealed)
}

// IsSealed reports whether Sealed lists a segment.
func (f *files) IsSealed(number uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, found := f.find(number)
	return found
}

// Retire gives up a sealed segment, keeping its file for reuse if few are kept.
func (f *files) Retire(number uint64) error {
	f.mu.Lock()
	i, found := f.find(number)
	if !found {
		f.mu.Unlock()
		return nil
	}
	size := f.sealed[i].Size
	f.sealed = slices.Delete(f.sealed, i, i+1)
	reuse := len(f.free) < maxFreeFiles && size <= f.segmentBytes && size >= f.segmentBytes/2
	f.mu.Unlock()
	if !reuse {
		return vfs.RemoveIfPresent(f.disk, f.path(number))
	}
	free := freeFile{path: f.newFreePath(), written: size}
	if err := f.disk.Rename(f.path(number), free.path); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.free = append(f.free, free)
	return nil
}

// DropFreeFiles deletes the files kept for reuse.
func (f *files) DropFreeFiles() error {
	f.mu.Lock()
	free := f.free
	f.free = nil
	f.mu.Unlock()
	var err error
	for _, file := range free {
		err = errors.Join(err, vfs.RemoveIfPresent(f.disk, file.path))
	}
	return err
}
