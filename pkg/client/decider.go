package client

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/siltmq/silt/pkg/bell"
	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/pkg/wire"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// maxLoneDecisions is how many callers at once may repeat their part of a refused call.
const maxLoneDecisions = 16

// decider gathers commits, or rollbacks, into calls. What arrives during one goes into the next.
type decider struct {
	link *link
	call func(context.Context, []*siltv1.Range) error
	work bell.Bell
	lone chan struct{}

	mu        sync.Mutex
	gathering *round
	// room is broadcast when the gathering round leaves.
	room condition
}

// round is the decisions of one call.
type round struct {
	halves []span
	// answered is closed once err is set.
	answered chan struct{}
	err      error
}

func newDecider(l *link, call func(context.Context, []*siltv1.Range) error) *decider {
	return &decider{link: l, call: call, work: bell.New(), lone: make(chan struct{}, maxLoneDecisions)}
}

func (l *link) commit(ctx context.Context, named []*siltv1.Range) error {
	_, err := l.calls.Commit(ctx, &siltv1.CommitRequest{Ranges: named})
	return err
}

func (l *link) rollback(ctx context.Context, named []*siltv1.Range) error {
	_, err := l.calls.Rollback(ctx, &siltv1.RollbackRequest{Ranges: named})
	return err
}

func (d *decider) decideByID(ctx context.Context, transactionID string) error {
	named, err := wire.DecodeReceipt(transactionID)
	if err != nil {
		return err
	}
	return d.decide(ctx, spanOf(named, named.GetOffset(), 1))
}

func (d *decider) decide(ctx context.Context, half span) error {
	r, err := d.join(ctx, half)
	if err == nil {
		err = await(ctx, r.answered)
	}
	if err != nil {
		return err
	}
	if r.err == nil || len(r.halves) == 1 || !refusal.Is(r.err) || errors.Is(r.err, ErrUnavailable) {
		return r.err
	}
	// The refusal may be of another caller's transaction. Decisions are idempotent, so ask again alone.
	select {
	case d.lone <- struct{}{}:
		defer func() { <-d.lone }()
		return d.call(ctx, ranges{half}.proto())
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *decider) join(ctx context.Context, half span) (*round, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.gathering != nil && len(d.gathering.halves) == maxRequestRanges {
		if err := d.room.wait(ctx, &d.mu); err != nil {
			return nil, err
		}
	}
	if d.link.ctx.Err() != nil {
		return nil, ErrClosed
	}
	if d.gathering == nil {
		d.gathering = &round{answered: make(chan struct{})}
		d.work.Ring()
	}
	d.gathering.halves = append(d.gathering.halves, half)
	return d.gathering, nil
}

// run makes the calls until the client has closed, and answers the last round with ErrClosed.
func (d *decider) run() {
	for closed := false; !closed; {
		closed = await(d.link.ctx, d.work) != nil
		// Callers that one answer woke together can then share a call.
		runtime.Gosched()
		d.mu.Lock()
		r := d.gathering
		d.gathering = nil
		d.room.broadcast()
		d.mu.Unlock()
		if r != nil {
			r.err = d.call(d.link.ctx, merge(r.halves).proto())
			close(r.answered)
		}
	}
}

func merge(halves []span) (merged ranges) {
	slices.SortFunc(halves, func(a, b span) int {
		return cmp.Or(cmp.Compare(a.groupID, b.groupID), cmp.Compare(a.offset, b.offset))
	})
	for _, half := range halves {
		merged.add(half)
	}
	return merged
}
