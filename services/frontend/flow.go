package frontend

import (
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/siltmq/silt/pkg/bufpool"
)

const (
	// inflowBytes is how much of large requests may be read and worked on at once.
	inflowBytes = 16 << 20
	// Smaller requests never wait, so that large ones cannot hold up acks.
	largeRequestBytes = 64 << 10
	// longestHold keeps a client that stalls in mid-request from stopping the others.
	longestHold  = time.Second
	envelopeSize = 5

	// Responses shrink from the most to the least as those being written add up to outflowBytes.
	outflowBytes       = 16 << 20
	mostResponseBytes  = 1 << 20
	leastResponseBytes = 32 << 10
)

// outflow bounds the memory of streamed responses by their size. It makes nobody
// wait, so a client that does not read cannot starve those that do.
type outflow struct{ writing atomic.Int64 }

// room gives the size that the next response should have.
func (o *outflow) room() int {
	return int(max(mostResponseBytes-o.writing.Load()*mostResponseBytes/outflowBytes, leastResponseBytes))
}

// write counts packed while send writes it, and then gives it back to the pool.
func (o *outflow) write(packed []byte, send func() error) error {
	o.writing.Add(int64(len(packed)))
	defer o.writing.Add(-int64(len(packed)))
	defer bufpool.Put(packed)
	return send()
}

// limitInflow makes a large request wait for room before it is read into memory.
func (f *Frontend) limitInflow(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := &inflow{ReadCloser: r.Body, admission: f.newAdmission(r.Context())}
		defer func() { body.release() }()
		if kind := r.Header.Get("Content-Type"); strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+") {
			r.Body = body
		} else if body.hold(r.ContentLength) != nil {
			return // the client has gone
		}
		next.ServeHTTP(w, r)
	})
}

// inflow follows the envelopes of a request body: | flags (1) | big-endian length (4) | message |.
type inflow struct {
	io.ReadCloser
	*admission

	envelope []byte
	// left is what remains to be read of the message.
	left int64
}

func (b *inflow) Read(p []byte) (int, error) {
	if b.left > 0 {
		n, err := b.ReadCloser.Read(p[:min(int64(len(p)), b.left)])
		b.left -= int64(n)
		return n, err
	}
	b.release() // whoever asks for the next message is done with the last
	n, err := b.ReadCloser.Read(p[:min(len(p), envelopeSize-len(b.envelope))])
	if b.envelope = append(b.envelope, p[:n]...); len(b.envelope) == envelopeSize {
		b.left, b.envelope = int64(binary.BigEndian.Uint32(b.envelope[1:])), b.envelope[:0]
		if err := b.hold(b.left); err != nil {
			return 0, err
		}
	}
	return n, err
}

// admission is the room that one client's request in hand takes.
type admission struct {
	ctx  context.Context
	room *semaphore.Weighted
	// release gives back the room last held.
	release func()
}

func (f *Frontend) newAdmission(ctx context.Context) *admission {
	return &admission{ctx: ctx, room: f.inflowRoom, release: func() {}}
}

func (a *admission) hold(size int64) error {
	if size < largeRequestBytes {
		return nil
	}
	size = min(size, inflowBytes)
	if err := a.room.Acquire(a.ctx, size); err != nil {
		return errStopping // or the client has gone
	}
	giveBack := sync.OnceFunc(func() { a.room.Release(size) })
	expiry := time.AfterFunc(longestHold, giveBack)
	a.release = func() {
		expiry.Stop()
		giveBack()
	}
	return nil
}
