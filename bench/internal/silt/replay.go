package silt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/bench/internal/proc"
	"github.com/siltmq/silt/bench/internal/report"
	"github.com/siltmq/silt/pkg/client"
)

const (
	replayHotBytes = 2 * segmentBytes
	// leastColdShare leaves room for the server's cache of the bucket.
	leastColdShare = 0.95
	// leastPace is the share of its pace that a replay must reach for the sends beside it to count.
	leastPace = 0.9
	// paceEvery is how many messages a paced replay reads between looks at the clock.
	paceEvery = 256
)

var replayKey = report.Key{System: report.Silt, Workload: report.Replay, Size: report.LargeBody}

// history is a topic whose messages are only in the bucket.
type history struct {
	*server
	store    *objectStore
	topic    string
	messages int64
	objects  []minio.ObjectInfo
}

// MeasureReplay measures plain GETs and a cold replay of so many bytes, then hot sends without and with a replay.
func (s Suite) MeasureReplay(ctx context.Context, bytes int64) error {
	return s.serveOnMinIO(ctx, report.Silt, replayHotBytes, func(v *server, store *objectStore) (err error) {
		cold, err := v.fill(ctx, report.LargeBody, bytes)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, cold.Close(ctx)) }()
		if err := v.offload(ctx); err != nil {
			return err
		}
		objects, err := store.largeObjects(ctx)
		if err != nil {
			return err
		}
		// Another topic pushes the last of the history off the local disk.
		filler, err := v.fill(ctx, report.LargeBody, replayHotBytes+segmentBytes)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, filler.Close(ctx)) }()
		if err := v.offload(ctx); err != nil {
			return err
		}
		store.measureGets(ctx, s.Plan, objects)
		history{v, store, cold.Topic, cold.Acked(), objects}.measure(ctx)
		return nil
	})
}

func (h history) measure(ctx context.Context) {
	plan := h.suite.Plan
	whole := plan
	whole.WarmUp = 0
	// A failure is in the results, and leaves no speed to halve.
	_ = whole.Repeat(ctx, replayKey, h.timeReplay)
	speed, ok := plan.Results.Median(replayKey, report.Bandwidth)
	if !ok {
		return
	}
	lone := load.Workload{Name: report.Lone, Size: report.LargeBody}
	system := h.system()
	system.Around = h.includingOffload
	plan.MeasureAs(ctx, report.Key{System: h.name, Workload: report.HotAlone, Size: lone.Size}, system, lone)
	measureBeside := func(workload string, beside func(context.Context, float64, func() (report.Sample, error)) (report.Sample, error)) {
		system.Around = func(ctx context.Context, key report.Key, run load.Run) (report.Sample, error) {
			return h.includingOffload(ctx, key, func(finish func() error) (report.Sample, error) {
				return beside(ctx, speed/2, func() (report.Sample, error) { return run(finish) })
			})
		}
		plan.MeasureAs(ctx, report.Key{System: h.name, Workload: workload, Size: lone.Size}, system, lone)
	}
	measureBeside(report.HotInReplay, h.besideReplay)
	measureBeside(report.HotInGets, h.besideGets)
}

func (h history) timeReplay(ctx context.Context, _ time.Duration) (report.Sample, error) {
	load.Quiesce()
	bytes := h.messages * report.LargeBody
	return h.checkingCold(ctx, &bytes, func() (report.Sample, error) {
		return h.profiled(ctx, replayKey, func() (report.Sample, error) {
			cost, err := proc.Watch(func() error { return h.replay(ctx, func(int) error { return nil }) }, h.store.PID(), h.pid(), os.Getpid())
			if err != nil {
				return nil, err
			}
			sample := load.BandwidthSample(bytes, cost, map[report.Metric]int{
				report.MinIOPerGiB: h.store.PID(), report.ServerPerGiB: h.pid(), report.ClientPerGiB: os.Getpid(),
			})
			sample[report.PeakRSS] = float64(cost.Usage[h.pid()].PeakRSS) / report.MiB
			return sample, nil
		})
	})
}

// replay reads and checks the whole history, calling pace after every paceEvery messages.
func (h history) replay(ctx context.Context, pace func(bytes int) error) error {
	var count uint64
	for record, err := range h.client.Read(ctx, h.topic, client.ReuseBuffers()) {
		if err != nil {
			return fmt.Errorf("replay at offset %d: %w", count, err)
		}
		if record.Offset != count || len(record.Body) != report.LargeBody {
			return fmt.Errorf("message %d of the replay has offset %d and %d bytes", count, record.Offset, len(record.Body))
		}
		if count++; count%paceEvery == 0 {
			if err := pace(paceEvery * report.LargeBody); err != nil {
				return err
			}
		}
	}
	if int64(count) != h.messages {
		return fmt.Errorf("the replay gave %d of %d messages", count, h.messages)
	}
	return nil
}

// besideReplay calls run while the history is replayed, again and again, at a pace in MiB/s.
func (h history) besideReplay(ctx context.Context, pace float64, run func() (report.Sample, error)) (report.Sample, error) {
	var bytes int64
	return h.checkingCold(ctx, &bytes, func() (report.Sample, error) { return beside(ctx, h.replay, pace, &bytes, run) })
}

// besideGets is the control: the same pace of plain GETs, in which Silt has no part.
func (h history) besideGets(ctx context.Context, pace float64, run func() (report.Sample, error)) (report.Sample, error) {
	return beside(ctx, func(ctx context.Context, pace func(int) error) error { return h.store.getAll(ctx, h.objects, pace) }, pace, new(int64), run)
}

// beside calls run while read is repeated at a pace in MiB/s, and counts what it reads.
func beside(ctx context.Context, read func(context.Context, func(bytes int) error) error, pace float64, bytes *int64, run func() (report.Sample, error)) (report.Sample, error) {
	ctx, stop := context.WithCancel(ctx)
	var reading errgroup.Group
	start := time.Now()
	reading.Go(func() error {
		for {
			err := read(ctx, func(more int) error {
				*bytes += int64(more)
				due := time.Duration(float64(*bytes) / report.MiB / pace * float64(time.Second))
				return load.Sleep(ctx, due-time.Since(start))
			})
			if err != nil {
				return err
			}
		}
	})
	sample, err := run()
	elapsed := time.Since(start)
	stop()
	if readErr := reading.Wait(); !errors.Is(readErr, context.Canceled) || err != nil {
		return nil, errors.Join(err, readErr)
	}
	sample[report.ReplayPace] = float64(*bytes) / report.MiB / elapsed.Seconds()
	if reached := sample[report.ReplayPace]; reached < leastPace*pace {
		return nil, fmt.Errorf("the reading reached %.0f of %.0f MiB/s (p99 of the sends: %.0f µs)", reached, pace, sample[report.P99])
	}
	return sample, nil
}

// checkingCold calls run, and fails unless the server fetched from the bucket what *delivered then counts.
func (h history) checkingCold(ctx context.Context, delivered *int64, run func() (report.Sample, error)) (report.Sample, error) {
	before, err := h.status(ctx)
	if err != nil {
		return nil, err
	}
	sample, err := run()
	if err != nil {
		return nil, err
	}
	after, err := h.status(ctx)
	if err != nil {
		return nil, err
	}
	fetched := after.GetColdReadBytes() - before.GetColdReadBytes()
	sample[report.ColdShare] = float64(fetched) / float64(*delivered)
	if sample[report.ColdShare] < leastColdShare {
		return nil, fmt.Errorf("the replay was not cold: %d bytes were delivered and %d fetched from the bucket", *delivered, fetched)
	}
	return sample, nil
}
