package s3base

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"sync"
)

var errReleased = errors.New("request body was read after its request ended")

// Checksum gives the value of x-amz-checksum-crc32c. The store verifies it,
// and it costs far less than the SHA-256 of a signed payload.
func Checksum(data []byte) string {
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, sum))
}

// Payload lends a slice to net/http, which may go on reading a request's body after the request has returned.
type Payload struct {
	mu       sync.Mutex
	reader   *bytes.Reader
	released bool
}

// NewPayload lends data until Release.
func NewPayload(data []byte) *Payload { return &Payload{reader: bytes.NewReader(data)} }

func (p *Payload) Read(dst []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The end is still reported, since net/http drops a connection on any other error.
	if p.released && p.reader.Len() > 0 {
		return 0, errReleased
	}
	return p.reader.Read(dst)
}

// Seek implements io.Seeker, which the AWS SDK needs.
func (p *Payload) Seek(offset int64, whence int) (int64, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reader.Seek(offset, whence)
}

// Release takes the slice back. Nothing reads it once Release has returned.
func (p *Payload) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released = true
}
