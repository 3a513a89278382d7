package commitlog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/siltmq/silt/pkg/bufpool"
	"github.com/siltmq/silt/pkg/vfs"
)

const scanBytes = 1 << 20

// Reader reads the durable part of one segment. It does not keep the segment
// from being retired and overwritten: Scan then fails, as for damage, and ReadAt gives other bytes.
type Reader struct {
	file         vfs.File
	path         string
	number, seed uint64
}

// OpenSegment opens a segment for reading. It fails with ErrRetired if the file is gone.
func (f *files) OpenSegment(number uint64) (*Reader, error) {
	path := f.path(number)
	file, err := f.disk.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", path, ErrRetired)
	} else if err != nil {
		return nil, err
	}
	reader := &Reader{file: file, path: path, number: number}
	header := make([]byte, headerSize)
	if err = reader.ReadAt(header, 0); err == nil {
		reader.seed, err = decodeHeader(header, number)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return reader, nil
}

// Close closes the file.
func (r *Reader) Close() error { return r.file.Close() }

// ReadAt fills dst with raw bytes, for the caller to check.
func (r *Reader) ReadAt(dst []byte, offset uint32) error {
	n, err := r.file.ReadAt(dst, int64(offset))
	switch {
	case n == len(dst):
		return nil
	case errors.Is(err, io.EOF):
		return r.DamagedAt(offset + uint32(n))
	}
	return err
}

// DamagedAt gives the error for bytes at an offset that fail a check.
func (r *Reader) DamagedAt(offset uint32) error {
	return fmt.Errorf("%w: %s has bad or missing bytes at offset %d", ErrDamaged, r.path, offset)
}

// Visit is given each data record. The payload is valid only during the call.
type Visit func(at Position, payload []byte) error

// Scan visits every data record of a sealed segment.
func (r *Reader) Scan(visit Visit) error {
	scanned, err := r.scan(visit)
	if err == nil && !scanned.sealed {
		return r.DamagedAt(scanned.end)
	}
	return err
}

type scanResult struct {
	// end is the offset after the last record that verifies.
	end    uint32
	sealed bool
	marked Position
}

// scan goes on until the seal, or the first bytes that are no record.
func (r *Reader) scan(visit Visit) (scanResult, error) {
	result := scanResult{end: headerSize}
	size, err := r.file.Size()
	if err != nil {
		return result, err
	}
	window := window{reader: r, size: size}
	defer func() { bufpool.Put(window.data) }()
	for !result.sealed {
		header, err := window.get(result.end, RecordOverhead)
		if header == nil || header[7]>>4 > kindSeal {
			return result, err
		}
		record, err := window.get(result.end, recordSize(header))
		switch verifyRecord(record, r.seed, result.end) {
		case kindData:
			if err := visit(At(r.number, result.end), record[RecordOverhead:]); err != nil {
				return result, err
			}
		case kindMark:
			if len(record) != markSize {
				return result, r.DamagedAt(result.end)
			}
			result.marked = markedPosition(record[RecordOverhead:])
		case kindSeal:
			result.sealed = true
		default:
			return result, err
		}
		result.end += uint32(len(record))
	}
	return result, nil
}

// window reads a file forwards in large pieces.
type window struct {
	reader *Reader
	size   int64
	data   []byte
	start  uint32
}

// get returns length bytes from offset, or nil if the file ends before them.
func (w *window) get(offset uint32, length int) ([]byte, error) {
	left := w.size - int64(offset)
	if int64(length) > left {
		return nil, nil
	}
	if int(offset-w.start)+length > len(w.data) {
		want := int(min(left, int64(max(length, scanBytes))))
		w.data, w.start = bufpool.Grow(w.data[:0], want)[:want], offset
		if err := w.reader.ReadAt(w.data, offset); err != nil {
			return nil, err
		}
	}
	return w.data[offset-w.start:][:length], nil
}
