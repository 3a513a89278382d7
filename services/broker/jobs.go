package broker

import (
	"context"
	"math"
	"time"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/bell"
	"github.com/siltmq/silt/services/broker/shard"
	"github.com/siltmq/silt/services/internal/journal"
)

const (
	// jobBytes is about the most that one job of the shard's reads.
	jobBytes = 2 << 20
	// maxScanners lets some groups wait for the bucket without holding up the others.
	maxScanners = 32
	// longestTimerSleep is how soon a step of the wall clock is noticed while there are timers.
	longestTimerSleep = time.Second
)

// await waits for a bell or, unless it is zero, for a time to pass. It reports whether ctx has not ended.
func await(ctx context.Context, wake bell.Bell, most time.Duration) bool {
	var timeout <-chan time.Time
	if most > 0 {
		timeout = time.After(most)
	}
	select {
	case <-ctx.Done():
	case <-wake:
	case <-timeout:
	}
	return ctx.Err() == nil
}

// scanners queues the shard's scans, of which a cursor has one at a time. The journal's lock guards it.
type scanners struct {
	waiting []*shard.Scan
	// Of the goroutines running, busy are reading.
	running, busy int
	// start is nil until the broker has started.
	start func()
}

func (p *scanners) add(scans []*shard.Scan) {
	p.waiting = append(p.waiting, scans...)
	for p.start != nil && p.running < min(maxScanners, len(p.waiting)+p.busy) {
		p.running++
		p.start()
	}
}

func (b *Broker) runScans(ctx context.Context) {
	p := &b.scans
	b.enter()
	for len(p.waiting) > 0 && ctx.Err() == nil {
		scan := p.waiting[0]
		p.waiting[0], p.waiting = nil, p.waiting[1:]
		p.busy++
		b.leave()
		next, err := b.scan(ctx, scan)
		b.enter().Scanned(scan, next, err)
		p.busy--
		b.carryOut()
	}
	p.running--
	b.leave()
}

func (b *Broker) scan(ctx context.Context, scan *shard.Scan) (next uint64, err error) {
	return b.journal.Scan(ctx, journal.Range{
		Queue: scan.Queue, From: scan.From, To: scan.To, Horizon: scan.To, Probe: journal.Probe{TagHashes: scan.TagHashes}, Again: scan.Delivers,
	}, jobBytes, scan.Visit)
}

// scanAll shows visit every batch within bounds.
func (b *Broker) scanAll(ctx context.Context, bounds shard.Bounds, probe journal.Probe, visit func(batch.Batch) bool) (err error) {
	r := journal.Range{Queue: bounds.Queue, From: bounds.Start.Offset, To: bounds.End.Offset, Horizon: bounds.End.Offset, Probe: probe}
	for r.From < r.To && err == nil {
		r.From, err = b.journal.Scan(ctx, r, jobBytes, visit)
	}
	return err
}

// moveTimers fires timer slots, or refiles them. The two run apart, so that a long refile makes no timer late.
func (b *Broker) moveTimers(ctx context.Context, fire bool, wake bell.Bell) {
	var last *shard.Move
	for {
		move, at := b.enter().NextMove(fire, last)
		b.leave()
		var running bool
		switch last = move; {
		case move == nil && at == math.MaxInt64:
			running = await(ctx, wake, 0)
		case move == nil:
			running = await(ctx, wake, min(max(time.Duration(at-b.clock().Wall), 1), longestTimerSleep))
		case b.moveSlot(ctx, move) != nil: // the journal has logged why
			last, running = nil, await(ctx, nil, retryPause)
		default:
			running = ctx.Err() == nil
		}
		if !running {
			return
		}
	}
}

func (b *Broker) moveSlot(ctx context.Context, move *shard.Move) error {
	if move.Recalls != nil {
		if err := b.scanAll(ctx, *move.Recalls, journal.Probe{}, move.VisitRecalls); err != nil {
			return err
		}
	}
	if err := b.journal.Admit(ctx); err != nil {
		return err
	}
	r := journal.Range{Queue: move.Queue, From: move.Start.Offset, To: move.End.Offset, Horizon: move.End.Offset}
	if _, err := b.journal.Scan(ctx, r, jobBytes, move.Visit); err != nil {
		return err
	}
	move.Seal()
	if _, err := b.decide(func(s *shard.Shard) (shard.Step, error) { return s.Moved(move), nil }); err != nil {
		return err
	}
	return b.journal.Write() // nobody is waiting for this record, but its messages are not seen until it is durable
}
