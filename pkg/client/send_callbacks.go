package client

import (
	"context"
	"reflect"
	"runtime"

	"github.com/siltmq/silt/pkg/bell"
)

// maxWaitingCallbacks is how far callbacks may fall behind before SendAsync waits for them.
const maxWaitingCallbacks = 1 << 16

// callbackQueue holds retired batches until their callbacks have run. They run on a goroutine
// of their own, so that answers keep making room while one blocks. The sender's lock guards it.
type callbackQueue struct {
	work    bell.Bell
	batches []*outgoing
	// These count callbacks.
	pushed, finished uint64
}

func (q *callbackQueue) push(b *outgoing) {
	q.batches = append(q.batches, b)
	q.pushed += uint64(len(b.callbacks))
	q.work.Ring()
}

// holdsBack reports whether the caller must wait before it adds a callback.
// A callback that sends never does: it would be waiting for itself.
func (q *callbackQueue) holdsBack() bool {
	return q.pushed-q.finished > maxWaitingCallbacks && !insideCallback()
}

func (s *sender) runCallbacks(ctx context.Context) {
	q := &s.callbacks
	for await(ctx, q.work) == nil {
		s.mu.Lock()
		for len(q.batches) > 0 {
			b := popFront(&q.batches)
			count := len(b.callbacks)
			s.mu.Unlock()
			callBack(b)
			b.recycle()
			s.mu.Lock()
			q.finished += uint64(count)
			s.progress.broadcast()
		}
		s.mu.Unlock()
	}
}

// callBack keeps a stack frame of its own for insideCallback to find.
//
//go:noinline
func callBack(b *outgoing) {
	for i, done := range b.callbacks {
		var message particulars
		if i < len(b.particulars) {
			message = b.particulars[i]
		}
		if done != nil {
			done(b.outcome.result(i, message))
		}
	}
}

// insideCallback looks up the stack, since a callback has no context that could mark it.
func insideCallback() bool {
	entry := reflect.ValueOf(callBack).Pointer()
	var callers [32]uintptr
	for skip := 0; ; skip += len(callers) {
		count := runtime.Callers(skip, callers[:])
		for _, caller := range callers[:count] {
			if function := runtime.FuncForPC(caller); function != nil && function.Entry() == entry {
				return true
			}
		}
		if count < len(callers) {
			return false
		}
	}
}
