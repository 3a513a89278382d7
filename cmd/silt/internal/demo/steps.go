package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

const (
	topic    = "orders"
	group    = "billing"
	messages = 1_000_000

	// Local segments are evicted a moment after they reach the bucket.
	evictionPoll     = 20 * time.Millisecond
	evictionPatience = 30 * time.Second
)

func appendOrder(dst []byte, number int) []byte {
	cities := [...]string{"Lagos", "Lima", "Oslo", "São Paulo", "杭州", "東京"}
	dst = strconv.AppendInt(append(dst, `{"order":`...), int64(number), 10)
	dst = strconv.AppendUint(append(dst, `,"customer":"`...), rand.Uint64(), 16)
	dst = append(append(dst, `","city":"`...), cities[rand.N(len(cities))]...)
	dst = strconv.AppendInt(append(dst, `","cents":`...), rand.N[int64](100_000), 10)
	return append(dst, '}')
}

func (d *Demo) send(ctx context.Context) (Step, error) {
	began := time.Now()
	var body []byte
	for number := range messages {
		body = appendOrder(body[:0], number)
		d.sent.add(body)
		if err := d.client.SendOneWay(ctx, topic, client.Message{Body: body}); err != nil {
			return Step{}, err
		}
	}
	err := d.client.Flush(ctx)
	return d.sent.step(fmt.Sprintf("to topic %q, all fsynced", topic), began), err
}

func (d *Demo) offload(ctx context.Context) (Step, error) {
	if _, err := d.client.Admin().Offload(ctx, &siltv1.OffloadRequest{}); err != nil {
		return Step{}, err
	}
	for deadline := time.Now().Add(evictionPatience); ; time.Sleep(evictionPoll) {
		status, err := d.status(ctx)
		if err != nil {
			return Step{}, err
		}
		local, remote := status.GetLocalBytes(), status.GetBucketBytes()
		if local <= hotBytes+segmentBytes {
			return Step{
				Summary: fmt.Sprintf("everything is in the bucket, as %s of %s in all; %s is still on disk",
					human.Plural(status.GetBucketObjects(), "object"), human.Size(remote), human.Size(local)),
				Figures: map[string]any{"bucketObjects": status.GetBucketObjects(), "bucketBytes": remote, "localBytes": local},
			}, nil
		}
		if time.Now().After(deadline) {
			return Step{}, fmt.Errorf("%s is still on disk, over the hot budget of %s", human.Size(local), human.Size(hotBytes))
		}
	}
}

func (d *Demo) status(ctx context.Context) (*siltv1.GetStatusResponse, error) {
	return d.client.Admin().GetStatus(ctx, &siltv1.GetStatusRequest{})
}

func (d *Demo) consume(ctx context.Context) (Step, error) {
	began := time.Now()
	subscription, err := d.client.Subscribe(ctx, topic, group, client.ReuseBuffers())
	if err != nil {
		return Step{}, err
	}
	for d.consumed.messages < messages {
		deliveries, err := subscription.Next(ctx)
		if err != nil {
			_ = subscription.Close() // err is the cause
			return Step{}, err
		}
		for i := range deliveries {
			d.consumed.add(deliveries[i].Body)
		}
		subscription.Ack(deliveries...)
	}
	err = subscription.Close()
	return d.consumed.step(fmt.Sprintf("by group %q, all acked", group), began), err
}

func (d *Demo) replay(ctx context.Context) (Step, error) {
	before, err := d.status(ctx)
	if err != nil {
		return Step{}, err
	}
	began := time.Now()
	for records, err := range d.client.ReadBatches(ctx, topic, client.ReuseBuffers()) {
		if err != nil {
			return Step{}, err
		}
		for i := range records {
			d.replayed.add(records[i].Body)
		}
	}
	after, err := d.status(ctx)
	fetched := after.GetColdReadBytes() - before.GetColdReadBytes()
	step := d.replayed.step(fmt.Sprintf("with %s fetched from the bucket", human.Size(fetched)), began)
	step.Figures["coldReadBytes"] = fetched
	return step, err
}

func (d *Demo) verify(context.Context) (Step, error) {
	sent, consumed, replayed := d.sent.sum(), d.consumed.sum(), d.replayed.sum()
	if consumed != sent || replayed != sent {
		return Step{}, fmt.Errorf("the bytes differ: SHA-256 is %s as sent, %s as consumed and %s as replayed", sent, consumed, replayed)
	}
	return Step{
		Summary: fmt.Sprintf("sent, consumed and replayed bytes all have SHA-256 %s...", sent[:16]),
		Figures: map[string]any{"sha256": sent},
	}, nil
}
