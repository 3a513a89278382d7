package batch

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
)

// ProducerID names one producer's run of batches to one queue.
type ProducerID [16]byte

// NewProducerID picks a random id.
func NewProducerID() ProducerID {
	var id ProducerID
	rand.Read(id[:])
	return id
}

// Origin says who made a batch.
type Origin struct {
	Producer ProducerID
	// Sequence numbers the first message. A producer counts its messages from zero.
	Sequence uint64
	// Sequenced asks the server to store a repeated batch only once, and to refuse a gap.
	Sequenced bool
}

// MessageID gives the id of message i unless it has one of its own: the
// producer id plus the message's sequence number, as 32 hexadecimal digits.
func (o Origin) MessageID(i int) string { return o.Serial(i).String() }

// Serial tells one send of a message from every other, whatever ids they were given.
type Serial [16]byte

func (s Serial) String() string { return hex.EncodeToString(s[:]) }

// Serial gives that of message i, unless its controls have one.
func (o Origin) Serial(i int) Serial {
	low, carry := bits.Add64(binary.BigEndian.Uint64(o.Producer[8:]), o.Sequence+uint64(i), 0)
	var id Serial
	binary.BigEndian.PutUint64(id[:], binary.BigEndian.Uint64(o.Producer[:])+carry)
	binary.BigEndian.PutUint64(id[8:], low)
	return id
}
