package silt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/bench/internal/report"
	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

const (
	// A crash comes once a stream of sends has had this much acknowledged. Neither is a whole number of segments.
	smallCrashBytes = 48 * report.MiB
	largeCrashBytes = 500 * report.MiB
	// giveUpAfter keeps the killed server's client from retrying for long.
	giveUpAfter = 100 * time.Millisecond
)

// restarts times the starts of one server after another on the same directory.
type restarts struct {
	Suite
	running *server
}

// MeasureReady times start-up: on an empty directory, and after a clean stop or kill -9 with a small history or one of historyBytes.
func (s Suite) MeasureReady(ctx context.Context, historyBytes int64) (err error) {
	r := &restarts{Suite: s}
	defer func() { err = errors.Join(err, r.stop(os.Kill)) }()
	for range s.Plan.Rounds {
		if err := errors.Join(r.stop(os.Kill), os.RemoveAll(s.path("data"))); err != nil {
			return err
		}
		if err := r.timeStart(ctx, report.ReadyEmpty, nil); err != nil {
			return err
		}
		if err := r.crashAndStart(ctx, report.ReadyKilled, smallCrashBytes); err != nil {
			return err
		}
	}
	if err := r.crashAndStart(ctx, report.ReadyHistory, historyBytes); err != nil {
		return err
	}
	for range s.Plan.Rounds - 1 {
		if err := r.crashAndStart(ctx, report.ReadyHistory, largeCrashBytes); err != nil {
			return err
		}
	}
	for range s.Plan.Rounds {
		if err := r.stop(os.Interrupt); err != nil {
			return err
		}
		if err := r.timeStart(ctx, report.ReadyStopped, nil); err != nil {
			return err
		}
	}
	return nil
}

func (r *restarts) stop(signal os.Signal) error {
	v := r.running
	if r.running = nil; v == nil {
		return nil
	}
	return v.stop(signal)
}

// timeStart starts a server and records how long it took, if it then takes a send and has what survivor was promised.
func (r *restarts) timeStart(ctx context.Context, workload string, survivor *load.Session) (err error) {
	sample := report.Sample{}
	defer func() { r.Plan.Results.Record(report.Key{System: report.Silt, Workload: workload}, sample, err) }()
	if r.running, err = r.start(ctx, report.Silt, nil, nil); err != nil {
		return err
	}
	v := r.running
	topics, err := v.client.Admin().ListTopics(ctx, &siltv1.ListTopicsRequest{})
	if err != nil {
		return err
	}
	sample[report.Ready], sample[report.History] = v.readyAfter.Seconds(), 0
	for _, topic := range topics.GetTopics() {
		sample[report.History] += float64(topic.GetBytes()) / report.MiB
	}
	if survivor != nil {
		topic, err := v.topic(ctx, survivor.Topic)
		if err != nil {
			return err
		}
		if stored(topic) < survivor.Acked() {
			return fmt.Errorf("%d messages were acknowledged before kill -9, and %d are left", survivor.Acked(), stored(topic))
		}
	}
	_, err = v.client.Send(ctx, "ready", client.Message{Body: []byte("ready")})
	return err
}

// crashAndStart kills the server amid a stream of sends, once so many bytes are acknowledged, and times the next start.
func (r *restarts) crashAndStart(ctx context.Context, workload string, bytes int64) error {
	session, err := load.Open(ctx, r.running.system(client.WithRetryTimeout(giveUpAfter)), report.LargeBody)
	if err != nil {
		return err
	}
	sending, sendCtx := errgroup.WithContext(ctx)
	sending.Go(func() error { return session.Pipeline(sendCtx, load.For(load.Patience)) })
	err = load.Poll(sendCtx, time.Millisecond, func() (bool, error) { return session.Acked()*report.LargeBody >= bytes, nil })
	err = errors.Join(err, r.stop(os.Kill))
	// With the server gone, the sends and the close can only fail.
	_, _ = sending.Wait(), session.Close(ctx)
	if err != nil {
		return err
	}
	return r.timeStart(ctx, workload, session)
}
