package silt

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/bench/internal/report"
)

// MeasureHeld measures workloads with the bucket paused, on a log of hotBytes that has been
// written and offloaded once, so that every new segment is a recycled one.
func (s Suite) MeasureHeld(ctx context.Context, workloads []load.Workload, hotBytes int64) error {
	return s.serveOnMinIO(ctx, report.SiltHeld, hotBytes, func(v *server, store *objectStore) error {
		filler, err := v.fill(ctx, report.LargeBody, hotBytes+segmentBytes)
		if err != nil {
			return err
		}
		if err := errors.Join(v.offload(ctx), filler.Close(ctx)); err != nil {
			return err
		}
		system := v.system()
		system.Around = func(ctx context.Context, key report.Key, run load.Run) (report.Sample, error) {
			return v.holdingOffload(ctx, store, key, run)
		}
		s.Plan.Measure(ctx, system, workloads)
		return nil
	})
}

func (v *server) holdingOffload(ctx context.Context, store *objectStore, key report.Key, run load.Run) (_ report.Sample, err error) {
	if err := v.catchUp(ctx); err != nil {
		return nil, err
	}
	before, err := v.status(ctx)
	if err != nil {
		return nil, err
	}
	if int64(before.GetLocalBytes()) < v.hotBytes-2*segmentBytes {
		return nil, fmt.Errorf("the log has only %s, so it is not recycling segments", humanize.IBytes(before.GetLocalBytes()))
	}
	defer func() { err = errors.Join(err, store.Resume()) }()
	if err := errors.Join(store.emptyTrash(), store.Pause()); err != nil {
		return nil, err
	}
	load.Quiesce()
	sample, err := v.profiled(ctx, key, func() (report.Sample, error) { return run(func() error { return nil }) })
	if err != nil {
		return nil, err
	}
	after, err := v.status(ctx)
	if err != nil {
		return nil, err
	}
	if after.GetLocalBytes() > before.GetLocalBytes()+2*segmentBytes {
		return nil, fmt.Errorf("the log grew from %s to %s, so the run was not all on recycled segments; raise --held-mib",
			humanize.IBytes(before.GetLocalBytes()), humanize.IBytes(after.GetLocalBytes()))
	}
	return sample, nil
}
