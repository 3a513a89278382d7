package tiering

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/siltmq/silt/tiering/bucket"
)

const (
	// A download that nobody goes on with is closed after parkedLife, or at once if maxParked are waiting.
	parkedLife = 5 * time.Second
	maxParked  = 64
)

// downloads keeps ranged GETs open between the chunks that are read from them. One long
// GET costs the store far less than many short ones, and the connection's buffers read ahead.
type downloads struct {
	mu     sync.Mutex
	parked map[downloadKey]*download
}

type downloadKey struct {
	archive  *Archive
	key      string
	position int64
}

type download struct {
	body   io.ReadCloser
	end    int64
	cancel context.CancelFunc
	expiry *time.Timer
}

func (d *download) close() {
	d.cancel()
	if d.body != nil {
		_ = d.body.Close() // everything wanted of it has been checked
	}
}

// read fills dst from a position of an object. If it needs a new GET, that goes on to end.
func (ds *downloads) read(ctx context.Context, at downloadKey, dst []byte, end int64) error {
	next := at
	next.position += int64(len(dst))
	d := ds.take(at)
	if d != nil && d.end < next.position {
		d.close()
		d = nil
	}
	lasting := context.WithoutCancel(ctx)
	if d == nil {
		d = &download{end: end}
		lasting, d.cancel = context.WithCancel(lasting)
	}
	stop := context.AfterFunc(ctx, d.cancel)
	var err error
	if d.body == nil {
		d.body, err = at.archive.store.Bucket.GetRange(lasting, at.key, at.position, end-at.position)
	}
	if errors.Is(err, bucket.ErrShort) && end > next.position {
		// What comes before the cut in a truncated object can still be read.
		d.end = next.position
		d.body, err = at.archive.store.Bucket.GetRange(lasting, at.key, at.position, int64(len(dst)))
	}
	if err == nil {
		_, err = io.ReadFull(d.body, dst)
	}
	if intact := stop(); err != nil || !intact || next.position == d.end || !ds.park(next, d) {
		d.close()
	}
	if err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return nil
}

func (ds *downloads) take(at downloadKey) *download {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	d := ds.parked[at]
	if d != nil {
		d.expiry.Stop()
		delete(ds.parked, at)
	}
	return d
}

func (ds *downloads) park(at downloadKey, d *download) bool {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if len(ds.parked) >= maxParked || ds.parked[at] != nil {
		return false
	}
	ds.parked[at] = d
	d.expiry = time.AfterFunc(parkedLife, func() { ds.drop(at) })
	return true
}

func (ds *downloads) drop(at downloadKey) {
	if d := ds.take(at); d != nil {
		d.close()
	}
}

func (ds *downloads) closeAll() {
	ds.mu.Lock()
	parked := ds.parked
	ds.parked = map[downloadKey]*download{}
	ds.mu.Unlock()
	for _, d := range parked {
		d.expiry.Stop()
		d.close()
	}
}
