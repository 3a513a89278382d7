package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/siltmq/silt/pkg/bufpool"
	"github.com/siltmq/silt/pkg/vfs"
)

// Config says where a log lives.
type Config struct {
	Disk         vfs.FS
	Dir          string
	SegmentBytes int64
}

func (c Config) log() *Log {
	return &Log{files: files{disk: c.Disk, dir: c.Dir, segmentBytes: c.SegmentBytes}}
}

// Create starts a log at segment first. Earlier segments in the directory stay
// as sealed ones, unread; any others must hold nothing that matters.
func Create(config Config, first uint64) (*Log, error) {
	if err := config.Disk.MkdirAll(config.Dir); err != nil {
		return nil, err
	}
	l := config.log()
	if err := l.load(); err != nil {
		return nil, err
	}
	if err := l.retireFrom(first); err != nil {
		return nil, err
	}
	active, err := l.prepare(first)
	if err != nil {
		return nil, err
	}
	l.start(active)
	return l, nil
}

// Open replays a log from the start of segment from, cuts off a torn tail, and
// goes on in a new segment. Everything replayed is durable when it returns.
// Bad bytes that had been synced give ErrDamaged, and the files stay as they are.
func Open(config Config, from uint64, replay Visit) (*Log, error) {
	l := config.log()
	if err := l.load(); err != nil {
		return nil, err
	}
	marked := At(from, headerSize)
	var end Position
	for number, sealed := from, true; sealed; number++ {
		if !l.IsSealed(number) {
			return nil, fmt.Errorf("%w: %s is missing", ErrDamaged, l.path(number))
		}
		err := l.withSegment(number, func(reader *Reader) error {
			scanned, err := reader.scan(replay)
			end, sealed, marked = At(number, scanned.end), scanned.sealed, max(marked, scanned.marked)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	if err := l.requireTorn(end); err != nil {
		return nil, err
	}
	if err := l.rewrite(marked, end); err != nil {
		return nil, err
	}
	active, err := l.cut(end)
	if err != nil {
		return nil, err
	}
	l.start(active)
	return l, nil
}

func (f *files) withSegment(number uint64, use func(*Reader) error) error {
	reader, err := f.OpenSegment(number)
	if err != nil {
		return err
	}
	return errors.Join(use(reader), reader.Close())
}

// requireTorn fails if any mark after end says that the bytes at end had been synced.
func (f *files) requireTorn(end Position) error {
	for _, segment := range f.Sealed() {
		if segment.Number < end.Segment() {
			continue
		}
		from := max(end, At(segment.Number, headerSize))
		err := f.withSegment(segment.Number, func(reader *Reader) error {
			marked, err := reader.searchMarks(from.Offset(), segment.Size)
			if err == nil && marked > end {
				err = fmt.Errorf("%w: %s has bad bytes at offset %d, below what had been synced", ErrDamaged, f.path(end.Segment()), end.Offset())
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// searchMarks gives the highest position that any mark from offset on vouches for. It finds marks by the seed in them.
func (r *Reader) searchMarks(offset uint32, size int64) (Position, error) {
	var highest Position
	seed := le.AppendUint64(nil, r.seed)
	buffer := bufpool.Get(scanBytes)
	defer bufpool.Put(buffer)
	for ; int64(offset)+markSize <= size; offset += scanBytes - markSize {
		piece := buffer[:min(scanBytes, size-int64(offset))]
		if err := r.ReadAt(piece, offset); err != nil {
			return 0, err
		}
		for at := 0; at+markSize <= len(piece); at++ {
			skip := bytes.Index(piece[at+RecordOverhead:], seed)
			if at += skip; skip < 0 || at+markSize > len(piece) {
				break
			}
			if record := piece[at : at+markSize]; verifyRecord(record, r.seed, offset+uint32(at)) == kindMark {
				highest = max(highest, markedPosition(record[RecordOverhead:]))
			}
		}
	}
	return highest, nil
}

// rewrite writes and syncs again what no mark vouches for. A sync alone would
// not do: after a failed one, the kernel shows pages that it will never write.
func (f *files) rewrite(from, end Position) error {
	buffer := bufpool.Get(scanBytes)
	defer bufpool.Put(buffer)
	for ; from <= end; from = At(from.Segment()+1, headerSize) {
		err := f.withSegment(from.Segment(), func(reader *Reader) error {
			size, err := reader.file.Size()
			if err != nil {
				return err
			}
			if from.Segment() == end.Segment() {
				size = int64(end.Offset())
			}
			for offset := int64(from.Offset()); offset < size; offset += scanBytes {
				piece := buffer[:min(scanBytes, size-offset)]
				if err := reader.ReadAt(piece, uint32(offset)); err != nil {
					return err
				}
				if _, err := reader.file.WriteAt(piece, offset); err != nil {
					return err
				}
			}
			return reader.file.Sync()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *files) retireFrom(first uint64) error {
	for _, segment := range slices.Backward(f.Sealed()) {
		if segment.Number >= first {
			if err := f.Retire(segment.Number); err != nil {
				return err
			}
		}
	}
	for i := range f.free {
		f.free[i].written = 0 // a spare's blocks were reserved, not written
	}
	return nil
}

// cut ends the log at end, and returns the freshly seeded segment that follows.
func (f *files) cut(end Position) (next *openSegment, err error) {
	if err := f.retireFrom(end.Segment() + 1); err != nil {
		return nil, err
	}
	size := int64(end.Offset()) + RecordOverhead
	err = f.withSegment(end.Segment(), func(reader *Reader) error {
		// Truncating first makes room for the next segment on a full disk.
		if err := reader.file.Truncate(size); err != nil {
			return err
		}
		if next, err = f.prepare(end.Segment() + 1); err != nil {
			return err
		}
		seal := appendRecordHeader(nil, reader.seed, end.Offset(), kindSeal)
		if _, err := reader.file.WriteAt(seal, int64(end.Offset())); err != nil {
			return err
		}
		return reader.file.Sync()
	})
	if err != nil && next != nil {
		return nil, errors.Join(err, next.file.Close())
	}
	f.sealed[len(f.sealed)-1].Size = size
	return next, err
}
