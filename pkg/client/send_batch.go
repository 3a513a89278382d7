package client

import (
	"context"
	"sync"

	"github.com/siltmq/silt/pkg/batch"
)

type callback = func(Result, error)

// interest says how a caller learns of a message's fate: by waiting, by a callback, or only from Flush.
type interest struct {
	waits    bool
	callback callback
	// staysInLane keeps the message on the queue of the one before it.
	staysInLane bool
}

// outgoing is a batch from its first message until its callbacks have run.
type outgoing struct {
	lane    *lane
	builder batch.Builder
	// packed is set once the batch is sealed.
	packed batch.Batch
	// cost is what the batch counts against maxPendingBytes.
	cost    int
	outcome *outcome
	// callbacks is indexed by message, and ends with the last one that has a callback.
	callbacks []callback
	// unattended says that nobody waits for some message, so Flush must report a failure.
	unattended bool
	waiters    int
	endsSweep  bool
	written    bool
	settled    bool
}

// spareBatches keeps builders and callback lists out of idle lanes, of which there may be thousands.
var spareBatches = sync.Pool{New: func() any { return new(outgoing) }}

func newOutgoing(l *lane) *outgoing {
	b := spareBatches.Get().(*outgoing)
	b.lane, b.outcome = l, new(outcome)
	return b
}

func (b *outgoing) recycle() {
	clear(b.callbacks)
	*b = outgoing{builder: b.builder, callbacks: b.callbacks[:0]}
	spareBatches.Put(b)
}

// fits reports whether a batch that has messages can take one more.
func (b *outgoing) fits(body []byte, attributes batch.Encoded) bool {
	return b.builder.Count() < batch.MaxMessages && b.builder.SizeWith(body, attributes) <= fullBatchBytes
}

func (b *outgoing) add(body []byte, attributes batch.Encoded, caller interest) place {
	index := b.builder.Count()
	b.builder.Add(body, attributes)
	if !caller.waits {
		b.unattended = true
	} else if b.waiters++; b.waiters == 1 {
		b.outcome.known = make(chan struct{})
	}
	if caller.callback != nil {
		for len(b.callbacks) < index {
			b.callbacks = append(b.callbacks, nil)
		}
		b.callbacks = append(b.callbacks, caller.callback)
	}
	return place{outcome: b.outcome, index: index}
}

func (b *outgoing) fail(err error) { b.settled, b.outcome.err = true, err }

func (b *outgoing) succeed(queue uint32, offset uint64) {
	b.settled, b.outcome.queue, b.outcome.offset, b.outcome.origin = true, queue, offset, b.packed.Origin()
}

// outcome is what became of a batch. Results point to it, so it is not recycled.
type outcome struct {
	// known is made if a caller waits, and closed once the other fields are set.
	known  chan struct{}
	err    error
	queue  uint32
	offset uint64
	origin batch.Origin
}

// place names a message in a batch.
type place struct {
	outcome *outcome
	index   int
}

// run is consecutive messages of one batch.
type run struct {
	place
	count int
}

// wait prefers a known outcome to an ended context.
func (o *outcome) wait(ctx context.Context) error {
	select {
	case <-o.known:
	default:
		if err := await(ctx, o.known); err != nil {
			return err
		}
	}
	return o.err
}

func (o *outcome) result(index int, ownID string) Result {
	if o.err != nil {
		return Result{}
	}
	return Result{Queue: o.queue, Offset: o.offset + uint64(index), index: uint32(index), origin: &o.origin, ownID: ownID}
}
