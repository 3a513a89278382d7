package commitlog

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/siltmq/silt/pkg/bell"
)

const (
	// directBytes is the size of a piece from which a write of its own is cheaper than a copy into the buffer.
	directBytes = 32 << 10
	bufferBytes = 256 << 10
)

// Log is an open commit log. One goroutine at a time may call Fits, Append,
// Roll and Close; any may call the rest.
type Log struct {
	files

	// spareMu is held while the next segment is prepared.
	spareMu sync.Mutex
	spare   *openSegment

	mu     sync.Mutex
	active *openSegment
	// sealing holds the segments whose seal is not durable yet.
	sealing []*openSegment
	// buffer holds the bytes just below tail that are not in the file yet.
	buffer []byte
	tail   Position
	// needed is the end of the last data record or seal; marked is what the last mark vouches for.
	needed, marked Position
	committer
	failure error

	durable atomic.Uint64
	failed  chan struct{}

	wantSpare, wantCommit bell.Bell
	stop                  chan struct{}
	workers               sync.WaitGroup
}

func (l *Log) start(active *openSegment) {
	l.active = active
	l.tail = At(active.number, headerSize)
	l.needed = l.tail
	l.durable.Store(uint64(l.tail))
	l.changed, l.failed, l.stop = make(chan struct{}), make(chan struct{}), make(chan struct{})
	l.wantSpare, l.wantCommit = bell.New(), bell.New()
	l.idleTimer = time.NewTimer(idleDelay)
	l.idleArmed = true
	l.wantSpare.Ring()
	l.workers.Go(l.prepareSpares)
	l.workers.Go(l.commitInBackground)
}

// Tail gives the position after the last data record or seal. It is always in the active segment.
func (l *Log) Tail() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.needed
}

// Fits reports whether the active segment has room for a payload.
func (l *Log) Fits(payload int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Counting from needed, with the marks that may follow it, keeps the answer true until the next Append.
	return int64(l.needed.Offset())+2*markSize+int64(RecordOverhead+payload+closingRoom) <= l.active.capacity
}

// Append adds a record whose payload is the pieces end to end, and returns its
// position. The payload must fit. The record becomes durable when someone waits for it, or soon anyway.
func (l *Log) Append(pieces ...[]byte) (Position, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := l.tail
	if err := l.write(kindData, pieces...); err != nil {
		return 0, err
	}
	l.needed = l.tail
	l.armIdleTimer()
	return at, nil
}

func (l *Log) write(kind byte, pieces ...[]byte) (err error) {
	if l.failure != nil {
		return l.failure
	}
	l.buffer = appendRecordHeader(l.buffer, l.active.seed, l.tail.Offset(), kind, pieces...)
	l.tail += RecordOverhead
	l.unsynced += RecordOverhead
	for _, piece := range pieces {
		if l.unsynced += len(piece); len(piece) >= directBytes {
			err = l.writeLarge(piece)
		} else if l.gather(piece); len(l.buffer) >= bufferBytes {
			err = l.flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) gather(data []byte) {
	l.buffer = append(l.buffer, data...)
	l.tail += Position(len(data))
}

// writeLarge writes the whole pages of body from where they are. Its two ends go through the buffer.
func (l *Log) writeLarge(body []byte) error {
	lead := -int(l.tail.Offset()) & (pageSize - 1)
	pages := body[lead:][:(len(body)-lead)&^(pageSize-1)]
	l.gather(body[:lead])
	if err := l.flush(); err != nil {
		return err
	}
	at := int64(l.tail.Offset())
	l.tail += Position(len(pages))
	if err := l.writeAt(pages, at); err != nil {
		return err
	}
	// Keep the disk busy while an earlier commit is still being synced.
	l.active.file.StartSync(at, int64(len(pages)))
	l.gather(body[lead+len(pages):])
	return nil
}

func (l *Log) flush() error {
	if l.failure != nil || len(l.buffer) == 0 {
		return l.failure
	}
	end := int64(l.tail.Offset())
	start := end - int64(len(l.buffer))
	// A page is first written whole. For a part of it, the kernel would have to read the stale rest from the disk.
	if lastPage := end &^ (pageSize - 1); start <= lastPage && lastPage < end {
		l.buffer = append(l.buffer, zeros[:min(lastPage+pageSize, l.active.capacity)-end]...)
	}
	err := l.writeAt(l.buffer, start)
	l.buffer = l.buffer[:0]
	return err
}

func (l *Log) writeAt(data []byte, offset int64) error {
	if _, err := l.active.file.WriteAt(data, offset); err != nil {
		return l.fail(fmt.Errorf("write %s: %w", l.path(l.active.number), err))
	}
	l.active.written = max(l.active.written, offset+int64(len(data)))
	return nil
}

// Flush hands everything appended to the operating system, where it survives a crash of the process.
func (l *Log) Flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.flush()
}

// Roll seals the active segment and goes on in one with room for a payload.
// If no such segment can be had, as on a full disk, the log stays as it was.
func (l *Log) Roll(payload int) error {
	l.spareMu.Lock()
	defer l.spareMu.Unlock()
	if err := l.ensureSpare(); err != nil {
		return err
	}
	if size := int64(headerSize + 2*markSize + RecordOverhead + payload + closingRoom); size > l.spare.capacity {
		if err := l.spare.file.Allocate(size); err != nil {
			return err
		}
		l.spare.capacity = size
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if err := errors.Join(l.write(kindSeal), l.flush()); err != nil {
		return l.failure
	}
	l.active.end = int64(l.tail.Offset())
	l.sealing = append(l.sealing, l.active)
	l.active, l.spare = l.spare, nil
	l.tail = At(l.active.number, headerSize)
	l.needed = l.tail
	l.armIdleTimer()
	l.wantSpare.Ring()
	return nil
}

func (l *Log) ensureSpare() (err error) {
	if l.spare == nil {
		// Only Roll changes the active segment, and it holds spareMu too.
		l.spare, err = l.prepare(l.active.number + 1)
	}
	return err
}

// prepareSpares keeps the next segment ready, so that Roll does not wait for the disk.
func (l *Log) prepareSpares() {
	for {
		select {
		case <-l.stop:
			return
		case <-l.wantSpare:
			l.spareMu.Lock()
			_ = l.ensureSpare() // Roll tries again, and reports the error
			l.spareMu.Unlock()
		}
	}
}

// DropSpare gives the room of the prepared segment and of the files kept for reuse back to the disk.
func (l *Log) DropSpare() error {
	l.spareMu.Lock()
	defer l.spareMu.Unlock()
	err := l.DropFreeFiles()
	if spare := l.spare; spare != nil {
		l.spare = nil
		err = errors.Join(err, spare.file.Close(), l.disk.Remove(l.path(spare.number)))
	}
	return err
}

func (l *Log) fail(err error) error {
	if l.failure == nil {
		l.failure = err
		close(l.failed)
		l.announce()
	}
	return l.failure
}

// Fail stops the log for a reason of the caller's: nothing more is written or reported durable.
func (l *Log) Fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.fail(err)
}

// Failed is closed once the log has failed or been closed. Err then says which.
func (l *Log) Failed() <-chan struct{} { return l.failed }

// Err gives the reason why the log takes no more records, or nil.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

// Close makes everything durable and closes the files. It returns the failure that stopped the log, if one did.
func (l *Log) Close() error {
	close(l.stop)
	l.workers.Wait()
	l.mu.Lock()
	for l.committing || l.failure == nil && l.marked < l.needed {
		l.commitOrAwait()
	}
	err := l.failure
	if err == nil {
		err = l.active.file.Truncate(int64(l.tail.Offset())) // the next start goes on in a new segment
	}
	_ = l.fail(ErrClosed)
	for _, segment := range append(l.sealing, l.active) {
		err = errors.Join(err, segment.file.Close())
	}
	l.mu.Unlock()
	return errors.Join(err, l.DropSpare())
}
