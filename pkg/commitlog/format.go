// Package commitlog keeps records in preallocated, recycled segment files, and
// shares one fsync among all who wait for one.
//
// A segment is a header and records, little-endian:
//
//	| "SILTLOG\n" | version (4) | segment number (8) | seed (8) | crc32c of those (4) |
//	| crc32c (4) | payload length (28 bits), kind (high 4 bits) | payload |  ...
//
// A record's checksum covers what follows it and starts from the low half of the
// seed xor the record's offset, so bytes left by an earlier use of the file never
// verify. Besides data there are two kinds of record. A mark, | seed (8) |
// position (8) |, says that everything below the position had been synced; every
// commit writes one, and so does going idle. A seal ends the segment.
//
// What always holds:
//   - A file gets a segment's name only once its header is durable.
//   - A segment is sealed only once the next one exists.
//   - After a failed write or sync nothing more is written or reported durable.
package commitlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

const (
	// RecordOverhead is what the log adds to each payload.
	RecordOverhead = 8
	// MaxPayload is the longest payload of a record.
	MaxPayload = 1<<lengthBits - 1
	// MaxSegmentBytes leaves a Position room for a segment grown by one oversized record.
	MaxSegmentBytes = 512 << 20

	magic      = "SILTLOG\n"
	version    = 1
	headerSize = 32

	kindData = 1
	kindMark = 2
	kindSeal = 3

	lengthBits = 28
	offsetBits = 30
	markSize   = RecordOverhead + 16
	// closingRoom is kept free after each record for its commit's mark, the idle mark and the seal.
	closingRoom = 2*markSize + RecordOverhead
)

var (
	// ErrDamaged means that bytes which had been synced no longer verify.
	ErrDamaged = errors.New("the log is damaged")
	// ErrRetired means that a segment is no longer on the disk.
	ErrRetired = errors.New("the segment was retired")
	// ErrClosed is what a closed log answers.
	ErrClosed = errors.New("the log is closed")

	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Position is a segment number and an offset in that segment. Later bytes have greater positions.
type Position uint64

// At makes a position.
func At(segment uint64, offset uint32) Position {
	return Position(segment<<offsetBits | uint64(offset))
}

// Segment gives the segment's number.
func (p Position) Segment() uint64 { return uint64(p >> offsetBits) }

// Offset gives the offset in the segment.
func (p Position) Offset() uint32 { return uint32(p & (1<<offsetBits - 1)) }

func encodeHeader(number, seed uint64) []byte {
	header := le.AppendUint64(le.AppendUint64(le.AppendUint32([]byte(magic), version), number), seed)
	return le.AppendUint32(header, crc32.Checksum(header, castagnoli))
}

func decodeHeader(header []byte, number uint64) (seed uint64, err error) {
	switch {
	case string(header[:len(magic)]) != magic || crc32.Checksum(header[:28], castagnoli) != le.Uint32(header[28:]):
		return 0, fmt.Errorf("%w: its header fails its checksum", ErrDamaged)
	case le.Uint32(header[8:]) != version:
		return 0, fmt.Errorf("it has format version %d; this program reads version %d", le.Uint32(header[8:]), version)
	case le.Uint64(header[12:]) != number:
		return 0, fmt.Errorf("%w: its header is that of segment %d", ErrDamaged, le.Uint64(header[12:]))
	}
	return le.Uint64(header[20:]), nil
}

// appendRecordHeader appends the header of a record whose payload is the pieces, end to end.
func appendRecordHeader(dst []byte, seed uint64, offset uint32, kind byte, pieces ...[]byte) []byte {
	start, length := len(dst), 0
	for _, piece := range pieces {
		length += len(piece)
	}
	dst = le.AppendUint32(le.AppendUint32(dst, 0), uint32(length)|uint32(kind)<<lengthBits)
	sum := crc32.Update(uint32(seed)^offset, castagnoli, dst[start+4:])
	for _, piece := range pieces {
		sum = crc32.Update(sum, castagnoli, piece)
	}
	le.PutUint32(dst[start:], sum)
	return dst
}

// recordSize gives the length that the record at the start of data claims to have.
func recordSize(data []byte) int { return RecordOverhead + int(le.Uint32(data[4:])&(1<<lengthBits-1)) }

// verifyRecord gives the kind of a whole record, or zero if it does not verify.
func verifyRecord(record []byte, seed uint64, offset uint32) byte {
	if len(record) < RecordOverhead || recordSize(record) != len(record) ||
		crc32.Update(uint32(seed)^offset, castagnoli, record[4:]) != le.Uint32(record) {
		return 0
	}
	return record[7] >> 4
}

// markedPosition reads the payload of a mark.
func markedPosition(payload []byte) Position { return Position(le.Uint64(payload[8:])) }
