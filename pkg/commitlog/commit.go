package commitlog

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// idleDelay is how long a record that nobody waits for, or a commit that no mark vouches for, stays so.
	idleDelay = 10 * time.Millisecond
	// maxUnsynced is where Throttle starts to hold writers back.
	maxUnsynced = 32 << 20

	pageSize = 4096
	// A sync of blocks that were never written also commits the file system's
	// journal, which more than doubles the time of a small one. So while
	// commits are small, zeros are written ahead of them.
	smallCommitBytes = 32 << 10
	zeroAheadBytes   = 512 << 10
)

var zeros [zeroAheadBytes]byte

// committer is the part of a Log that group commit uses, under its mutex.
// Whoever waits while no commit is running runs one for everybody.
type committer struct {
	committing bool
	// changed is closed and replaced after every commit, and on failure.
	changed chan struct{}
	// unsynced counts the bytes appended that are not durable.
	unsynced    int
	usualCommit int

	idleTimer *time.Timer
	idleArmed bool
	// busy says that a commit has run since the timer was armed.
	busy bool
}

// Durable gives the position below which everything survives power loss.
func (l *Log) Durable() Position { return Position(l.durable.Load()) }

// Changed returns a channel that is closed when Durable next advances, or the log fails.
func (l *Log) Changed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

// Wait returns once everything below position is durable.
func (l *Log) Wait(ctx context.Context, position Position) error {
	for l.Durable() < position {
		l.mu.Lock()
		if !l.committing && l.failure == nil && l.Durable() < position {
			l.commit()
		}
		changed, failure := l.changed, l.failure
		l.mu.Unlock()
		if l.Durable() >= position {
			break
		}
		if failure != nil {
			return failure
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Throttle waits while too much has been appended that is not durable.
func (l *Log) Throttle(ctx context.Context) error {
	l.mu.Lock()
	behind, tail := l.unsynced > maxUnsynced, l.needed
	l.mu.Unlock()
	if !behind {
		return nil
	}
	return l.Wait(ctx, tail)
}

// Hasten starts a commit without waiting for it.
func (l *Log) Hasten() { l.wantCommit.Ring() }

// commit makes everything appended so far durable. It lets go of the mutex while it syncs.
func (l *Log) commit() {
	if l.marked >= l.needed {
		return
	}
	l.marked = l.Durable()
	var mark [16]byte
	le.PutUint64(mark[:], l.active.seed)
	le.PutUint64(mark[8:], uint64(l.marked))
	if l.write(kindMark, mark[:]) != nil || l.flush() != nil || l.zeroAhead() != nil {
		return
	}
	target, size, sealing, active := l.tail, l.unsynced, slices.Clone(l.sealing), l.active
	l.committing = true
	l.mu.Unlock()

	finished, err := l.sync(sealing, active)

	l.mu.Lock()
	l.committing = false
	l.sealing = slices.Delete(l.sealing, 0, finished)
	if err != nil {
		_ = l.fail(err)
	}
	if l.failure == nil {
		l.unsynced -= size
		l.durable.Store(uint64(target))
		l.busy = true
		l.armIdleTimer()
	}
	l.announce()
}

// sync syncs the sealed segments, closing them, and then the active one. It returns how many it closed.
func (l *Log) sync(sealing []*openSegment, active *openSegment) (int, error) {
	for i, segment := range append(sealing, active) {
		if err := segment.file.Sync(); err != nil {
			return i, fmt.Errorf("sync %s: %w", l.path(segment.number), err)
		}
		if segment != active {
			if err := l.finish(segment); err != nil {
				return i + 1, err
			}
		}
	}
	return len(sealing), nil
}

func (l *Log) zeroAhead() error {
	l.usualCommit += (l.unsynced - l.usualCommit) / 8
	from := max(l.active.written, int64(l.tail.Offset()))
	if l.usualCommit > smallCommitBytes || from > int64(l.tail.Offset())+pageSize || from >= l.active.capacity {
		return nil
	}
	return l.writeAt(zeros[:min(zeroAheadBytes, l.active.capacity-from)], from)
}

func (l *Log) commitOrAwait() {
	if !l.committing {
		l.commit()
		return
	}
	changed := l.changed
	l.mu.Unlock()
	<-changed
	l.mu.Lock()
}

func (l *Log) announce() {
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Log) armIdleTimer() {
	if !l.idleArmed && l.marked < l.needed {
		l.idleArmed, l.busy = true, false
		l.idleTimer.Reset(idleDelay)
	}
}

func (l *Log) commitInBackground() {
	for {
		select {
		case <-l.stop:
			return
		case <-l.wantCommit:
			_ = l.Wait(context.Background(), l.Tail()) // a failure shows in Failed
		case <-l.idleTimer.C:
			l.mu.Lock()
			l.idleArmed = false
			if !l.busy && !l.committing {
				l.commit()
			}
			if l.failure == nil {
				l.armIdleTimer()
			}
			l.mu.Unlock()
		}
	}
}
