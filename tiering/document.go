package tiering

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"
)

// A document is a protobuf message as Silt stores it, in the bucket or on disk:
//
//	| "SILT" | version (4) | crc32c of the message type's full name, the version and the rest (4) | message |
const (
	documentMagic = "SILT"
	// Version 2 has the layout of 1. It keeps a server that would drop timers and priorities unseen from opening a store.
	documentVersion    = 2
	documentHeaderSize = 12
)

var (
	// ErrDamaged means that stored bytes fail their checksum, or are missing.
	ErrDamaged = errors.New("damaged")

	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func documentChecksum(document []byte, message proto.Message) uint32 {
	sum := crc32.Checksum([]byte(proto.MessageName(message)), castagnoli)
	return crc32.Update(crc32.Update(sum, castagnoli, document[4:8]), castagnoli, document[documentHeaderSize:])
}

// Encode makes a document.
func Encode(message proto.Message) ([]byte, error) { return appendDocument(nil, message) }

func appendDocument(dst []byte, message proto.Message) ([]byte, error) {
	start := len(dst)
	dst, err := proto.MarshalOptions{}.MarshalAppend(le.AppendUint32(le.AppendUint32(append(dst, documentMagic...), documentVersion), 0), message)
	if err != nil {
		return nil, err
	}
	le.PutUint32(dst[start+8:], documentChecksum(dst[start:], message))
	return dst, nil
}

// Decode checks a document and reads it into message.
func Decode(document []byte, message proto.Message) error {
	if len(document) < documentHeaderSize || string(document[:4]) != documentMagic || le.Uint32(document[8:]) != documentChecksum(document, message) {
		return fmt.Errorf("%w: it fails its checksum", ErrDamaged)
	}
	if version := le.Uint32(document[4:]); version == 0 || version > documentVersion {
		return fmt.Errorf("it has format version %d; this program reads up to version %d", version, documentVersion)
	}
	return proto.Unmarshal(document[documentHeaderSize:], message)
}
