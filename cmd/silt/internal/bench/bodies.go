package bench

import (
	"crypto/rand"
	"encoding/binary"
	mathrand "math/rand/v2"
	"time"
)

const (
	// Bodies repeat after this many bytes, further apart than a block's compressor looks.
	poolBytes = 16 << 20
	// A stamp is a marker and a time, 8 bytes each. Shorter bodies carry none.
	stampBytes = 16
)

// bodies hands out incompressible bodies of one size.
type bodies struct {
	size   int
	pool   []byte
	marker uint64
	epoch  time.Time
}

func newBodies(size int) *bodies {
	pool := make([]byte, poolBytes+size)
	_, _ = rand.Read(pool) // it never fails
	return &bodies{size: size, pool: pool, marker: mathrand.Uint64(), epoch: time.Now()}
}

func (b *bodies) plain(number int) []byte {
	return b.pool[uint(number*b.size)%poolBytes:][:b.size]
}

// stamped overwrites body with one that says when it was sent.
func (b *bodies) stamped(body []byte, number int, now time.Time) []byte {
	body = append(body[:0], b.plain(number)...)
	if len(body) >= stampBytes {
		binary.LittleEndian.PutUint64(body, b.marker)
		binary.LittleEndian.PutUint64(body[8:], uint64(now.Sub(b.epoch)))
	}
	return body
}

// age gives the time since a stamped body was sent.
func (b *bodies) age(body []byte) (time.Duration, bool) {
	if len(body) < stampBytes || binary.LittleEndian.Uint64(body) != b.marker {
		return 0, false
	}
	return time.Since(b.epoch) - time.Duration(binary.LittleEndian.Uint64(body[8:])), true
}
