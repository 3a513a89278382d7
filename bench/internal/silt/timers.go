package silt

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/bench/internal/proc"
	"github.com/siltmq/silt/bench/internal/report"
	"github.com/siltmq/silt/pkg/client"
)

// Timers says what to measure of a server that holds Count delayed messages.
type Timers struct {
	Count            int64
	Memory, Lateness bool
	// Rest is how long the server rests before its memory is read.
	Rest time.Duration
	// The timers whose lateness is measured fall due for Span, starting Lead after the first is set.
	Lead, Span time.Duration
}

// The pending timers are due at random between these.
const (
	nearestTimer  = 6 * time.Hour
	furthestTimer = 30 * 24 * time.Hour
)

// backlog is a topic of timers that do not fall due during the benchmark.
type backlog struct {
	*server
	Timers
	session *load.Session
}

// MeasureTimers measures memory and lateness on a server with no configuration.
func (s Suite) MeasureTimers(ctx context.Context, t Timers) error {
	return s.serve(ctx, report.Silt, nil, nil, func(v *server) error {
		session, err := load.Open(ctx, v.numbered(ctx, distantTimers), report.LargeBody)
		if err != nil {
			return err
		}
		b := backlog{v, t, session}
		err = b.measure(ctx)
		// Close checks a topic's end, which pending timers do not move. They are counted by describe.
		_ = session.Close(ctx)
		return err
	})
}

func distantTimers() traffic {
	return traffic{dress: func(serial uint64) client.Message {
		return client.Message{Delay: nearestTimer + randomBelow(furthestTimer-nearestTimer, serial)}
	}}
}

func (b backlog) measure(ctx context.Context) error {
	plan := b.suite.Plan
	for _, step := range []struct {
		workload string
		count    int64
	}{{report.TimersFew, b.Count / 10}, {report.TimersMany, b.Count}} {
		if err := b.fillTo(ctx, step.count); err != nil {
			return err
		}
		if b.Memory {
			sample, err := b.readMemory(ctx)
			plan.Results.Record(largeKey(step.workload), sample, err)
		}
	}
	if b.Lateness {
		for round := 0; round < plan.Rounds && !plan.Results.HasFailed(largeKey(report.TimersLate)); round++ {
			sample, err := b.timeLateness(ctx)
			plan.Results.Record(largeKey(report.TimersLate), sample, err)
		}
	}
	return nil
}

// fillTo sets timers until so many are pending and offloaded, and records at what rate.
func (b backlog) fillTo(ctx context.Context, count int64) error {
	const slowest = 10_000 // timers a second
	before, key := b.session.Acked(), largeKey(report.TimersFill)
	ctx, cancel := context.WithTimeout(ctx, load.Patience+time.Duration(count/slowest)*time.Second)
	defer cancel()
	sample, err := b.includingOffload(ctx, key, func(finish func() error) (report.Sample, error) {
		cost, err := proc.Watch(func() error {
			if err := b.session.Fill(ctx, max(1, count-before)*report.LargeBody); err != nil {
				return err
			}
			return finish()
		}, b.pid(), os.Getpid())
		if err != nil {
			return nil, err
		}
		return load.RateSample(b.session.Acked()-before, cost.Elapsed, cost.Usage[b.pid()], cost.Usage[os.Getpid()].CPU), nil
	})
	b.suite.Plan.Results.Record(key, sample, err)
	return err
}

func (b backlog) readMemory(ctx context.Context) (report.Sample, error) {
	if err := load.Sleep(ctx, b.Rest); err != nil {
		return nil, err
	}
	return b.describe(ctx)
}

// describe gives the server's memory and its count of the pending timers, which must be all that were set.
func (b backlog) describe(ctx context.Context) (report.Sample, error) {
	usage, err := proc.Read(b.pid())
	if err != nil {
		return nil, err
	}
	topic, err := b.topic(ctx, b.session.Topic)
	if err != nil {
		return nil, err
	}
	if int64(topic.GetDelayed()) != b.session.Acked() || stored(topic) != 0 {
		return nil, fmt.Errorf("of %d distant timers, %d are pending and %d have fired", b.session.Acked(), topic.GetDelayed(), stored(topic))
	}
	return report.Sample{
		report.Timers: float64(topic.GetDelayed()), report.RSS: float64(usage.RSS) / report.MiB, report.PeakRSS: float64(usage.PeakRSS) / report.MiB,
	}, nil
}

// timeLateness sets timers that fall due at an even pace, in a random order, and sees when each reaches a consumer.
func (b backlog) timeLateness(ctx context.Context) (report.Sample, error) {
	ctx, cancel := context.WithTimeout(ctx, b.Lead+b.Span+load.Patience)
	defer cancel()
	posts := int(b.Span.Seconds()*report.DuePerSecond)/load.PostSize + 1
	places := rand.Perm(posts * load.PostSize)
	lateness := make([]time.Duration, 0, len(places))
	load.Quiesce()
	first := time.Now().Add(b.Lead).Round(0) // the wall clock alone, as the server has it
	due := func(serial uint64) time.Time {
		return first.Add(time.Duration(places[serial]) * time.Second / report.DuePerSecond)
	}
	session, err := load.Open(ctx, b.numbered(ctx, func() traffic {
		return traffic{
			dress: func(serial uint64) client.Message { return client.Message{Due: due(serial)} },
			check: func(serial uint64, _ *client.Delivery) error {
				late := time.Since(due(serial))
				if lateness = append(lateness, late); late < 0 {
					return fmt.Errorf("message %d arrived %s early", serial, -late)
				}
				return nil
			},
		}
	}), report.LargeBody)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(b.setAndAwait(ctx, session, len(places), first), session.Close(ctx)); err != nil {
		return nil, err
	}
	sample, err := b.describe(ctx)
	if err != nil {
		return nil, err
	}
	delete(sample, report.RSS)
	slices.Sort(lateness)
	for metric, percent := range map[report.Metric]int{report.LateP50: 50, report.LateP99: 99, report.LateMax: 100} {
		sample[metric] = report.Percentile(lateness, percent).Seconds() * 1000
	}
	return sample, nil
}

func (b backlog) setAndAwait(ctx context.Context, session *load.Session, count int, first time.Time) error {
	if err := session.Fill(ctx, int64(count)*report.LargeBody); err != nil {
		return err
	}
	if ahead := time.Until(first); ahead < b.Lead/2 {
		return fmt.Errorf("the last timer was set only %s before the first was due; raise --timer-lead", ahead)
	}
	session.StartConsumer(ctx)
	if err := load.Sleep(ctx, time.Until(first)); err != nil {
		return err
	}
	_, err := b.profiledFor(ctx, largeKey(report.TimersLate), b.Span, func() (report.Sample, error) {
		return nil, session.Drain(ctx)
	})
	return err
}
