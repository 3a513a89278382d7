package load

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/bench/internal/report"
)

// loopback is a queue in memory whose consumer takes nothing until the producer has stopped gaining on it.
type loopback struct {
	tally       *Tally
	sendErr     error
	duplicates  int
	longestLead int64
}

func (l *loopback) Send(context.Context, []byte) error { return l.sendErr }

func (l *loopback) Post(_ context.Context, bodies [][]byte) error {
	l.tally.Settle(len(bodies), l.sendErr)
	l.longestLead = max(l.longestLead, l.tally.Acked.Load()-l.tally.Consumed.Load())
	return nil
}

func (l *loopback) Consume(ctx context.Context) error {
	for seen := int64(0); Sleep(ctx, time.Millisecond) == nil; {
		acked := l.tally.Acked.Load()
		if acked == seen {
			l.tally.Consumed.Add(int(acked - l.tally.Consumed.Load()))
		}
		seen = acked
	}
	l.tally.Consumed.Add(l.duplicates)
	return nil
}

func (l *loopback) Close(context.Context) error { return nil }

func measure(t *testing.T, queue *loopback, workload string) *report.Row {
	t.Helper()
	plan := Plan{WarmUp: time.Millisecond, Duration: 20 * time.Millisecond, Rounds: 2, Results: new(report.Results)}
	system := System{PID: os.Getpid(), Open: func(_ context.Context, _ string, tally *Tally) (Client, error) {
		queue.tally = tally
		return queue, nil
	}}
	plan.Measure(t.Context(), system, []Workload{{Name: workload, Size: report.SmallBody}})
	require.Len(t, plan.Results.Rows, 1)
	return plan.Results.Rows[0]
}

func TestAFailedSendFailsTheRow(t *testing.T) {
	for _, workload := range []string{report.Produce, report.Through, report.Senders, report.Lone} {
		row := measure(t, &loopback{}, workload)
		assert.Empty(t, row.Failure, workload)
		assert.Len(t, row.Samples, 2, workload)
		assert.Contains(t, measure(t, &loopback{sendErr: errors.New("refused")}, workload).Failure, "refused", workload)
	}
}

func TestADuplicateFailsTheRow(t *testing.T) {
	assert.Contains(t, measure(t, &loopback{duplicates: 1}, report.Through).Failure, "consumed")
}

func TestTheProducerStaysWithinItsLead(t *testing.T) {
	queue := new(loopback)
	require.Empty(t, measure(t, queue, report.Through).Failure)
	assert.LessOrEqual(t, queue.longestLead, int64(MaxLead))
}

func TestInterleavedRowsTakeTurnsUntilTheyFail(t *testing.T) {
	var opened string
	row := func(name string, sendErr error) Row {
		open := func(_ context.Context, _ string, tally *Tally) (Client, error) {
			opened += name
			return &loopback{tally: tally, sendErr: sendErr}, nil
		}
		return Row{report.Key{Workload: name}, System{PID: os.Getpid(), Open: open}, Workload{Name: report.Produce, Size: report.SmallBody}}
	}
	plan := Plan{WarmUp: time.Millisecond, Duration: time.Millisecond, Rounds: 2, Results: new(report.Results)}
	plan.Interleave(t.Context(), []Row{row("a", nil), row("x", errors.New("refused")), row("b", nil)})
	assert.Equal(t, "axbabab", opened)
	for _, row := range plan.Results.Rows {
		assert.Equal(t, row.Failure == "", len(row.Samples) == 2, row.Workload)
	}
}
