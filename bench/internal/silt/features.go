package silt

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/bench/internal/report"
	"github.com/siltmq/silt/pkg/client"
)

// Features holds the settings of the rows that measure the delivery features.
type Features struct {
	Delay                 time.Duration
	Handlers, Transactors int
}

const (
	orderKeys = 1000
	// spreadDelays is how many times Features.Delay the longest of the random delays is.
	spreadDelays = 3
)

// MeasureFeatures measures the chosen ones of report.Features, and the plain rate, on one server with no configuration.
func (s Suite) MeasureFeatures(ctx context.Context, f Features, chosen func(workload string) bool) error {
	return s.serve(ctx, report.Silt, nil, nil, func(v *server) error {
		var rows []load.Row
		for _, name := range report.Features {
			if name != report.Plain && !chosen(name) {
				continue
			}
			workload := load.Workload{Name: report.Through, Size: report.LargeBody, Delay: f.longestDelay(name)}
			system := v.numbered(ctx, func() traffic { return f.traffic(name) })
			system.Around = func(ctx context.Context, key report.Key, run load.Run) (report.Sample, error) {
				return v.includingOffloadFor(ctx, key, workload.SendsFor(s.Plan.Duration), run)
			}
			rows = append(rows, load.Row{Key: largeKey(name), System: system, Workload: workload})
		}
		s.Plan.Interleave(ctx, rows)
		return nil
	})
}

func largeKey(workload string) report.Key {
	return report.Key{System: report.Silt, Workload: workload, Size: report.LargeBody}
}

func (f Features) longestDelay(workload string) time.Duration {
	return map[string]time.Duration{report.Delayed: f.Delay, report.DelayedSpread: spreadDelays * f.Delay}[workload]
}

func (f Features) traffic(workload string) traffic {
	concurrent := client.WithConcurrency(f.Handlers)
	switch workload {
	case report.PlainConcurrent:
		return traffic{options: []client.ConsumeOption{concurrent}}
	case report.Ordered:
		return ordered()
	case report.OrderedConcurrent:
		return ordered(concurrent)
	case report.TagHalf:
		return tagFilter.passing(randomHalf)
	case report.TagAll:
		return tagFilter.passing(everything)
	case report.SQLHalf:
		return sqlFilter.passing(randomHalf)
	case report.SQLAll:
		return sqlFilter.passing(everything)
	case report.Delayed:
		return delayed(func(uint64) time.Duration { return f.Delay })
	case report.DelayedSpread:
		return delayed(func(serial uint64) time.Duration { return 1 + randomBelow(spreadDelays*f.Delay, serial) })
	case report.Deduplicated:
		return traffic{dress: func(serial uint64) client.Message {
			return client.Message{DedupID: strconv.FormatUint(scramble(serial), 16)}
		}}
	case report.Transactional:
		return traffic{transactors: f.Transactors}
	default:
		return traffic{}
	}
}

func randomBelow(limit time.Duration, serial uint64) time.Duration {
	return time.Duration(scramble(serial) % uint64(limit))
}

func ordered(options ...client.ConsumeOption) traffic {
	var keys [orderKeys]string
	for i := range keys {
		keys[i] = "key-" + strconv.Itoa(i)
	}
	var latest [orderKeys]uint64
	return traffic{
		options: options,
		dress:   func(serial uint64) client.Message { return client.Message{OrderKey: keys[scramble(serial)%orderKeys]} },
		check: func(serial uint64, _ *client.Delivery) error {
			key := scramble(serial) % orderKeys
			if serial < latest[key] {
				return fmt.Errorf("message %d of %s arrived after message %d", serial, keys[key], latest[key])
			}
			latest[key] = serial
			return nil
		},
	}
}

// filter is a group's filter, with messages that pass it and messages that do not.
type filter struct {
	option  client.ConsumeOption
	in, out [2]client.Message
}

var (
	tagFilter = filter{
		option: client.WithTags("created || paid"),
		in:     [2]client.Message{{Tag: "created"}, {Tag: "paid"}},
		out:    [2]client.Message{{Tag: "shipped"}, {Tag: "refunded"}},
	}
	sqlFilter = filter{
		option: client.WithSQL("region IN ('eu', 'us') AND amount > 100"),
		in:     [2]client.Message{sale("eu", 250), sale("us", 900)},
		out:    [2]client.Message{sale("eu", 40), sale("asia", 250)},
	}
)

func sale(region string, amount int64) client.Message {
	return client.Message{Properties: map[string]any{"region": region, "amount": amount}}
}

func (f filter) passing(passes func(serial uint64) bool) traffic {
	return traffic{
		options: []client.ConsumeOption{f.option},
		passes:  passes,
		dress: func(serial uint64) client.Message {
			kind := scramble(serial) >> 1 & 1
			if passes(serial) {
				return f.in[kind]
			}
			return f.out[kind]
		},
	}
}

func everything(uint64) bool { return true }

// randomHalf passes the last message of each post, so that the consumer sees where a run ends, and to make up for that never the first.
func randomHalf(serial uint64) bool {
	place := serial % load.PostSize
	return place == load.PostSize-1 || place != 0 && scramble(serial)&1 == 0
}

func delayed(delay func(serial uint64) time.Duration) traffic {
	return traffic{
		dress: func(serial uint64) client.Message { return client.Message{Delay: delay(serial)} },
		check: func(serial uint64, d *client.Delivery) error {
			if serial%load.PostSize != 0 {
				return nil
			}
			if due, now := d.Due(), time.Now(); due.IsZero() || now.Before(due) {
				return fmt.Errorf("message %d arrived at %s, and is due at %s", serial, now, due)
			}
			return nil
		},
	}
}
