package client

import (
	"context"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// Receive leases messages in one call, with no prefetch and no work in the
// background, which suits short-lived functions. It returns none if there are none.
// Settle each with Ack or Release before its lease ends, or Extend the lease.
func (c *Client) Receive(ctx context.Context, topic, group string, options ...ReceiveOption) ([]Delivery, error) {
	settings, err := settingsOf(options)
	if err != nil {
		return nil, err
	}
	response, err := c.link.calls.Receive(ctx, &siltv1.ReceiveRequest{
		Topic: topic, Group: group, Packed: true,
		MaxMessages: uint32(min(uint64(settings.maxMessages), math.MaxUint32)),
		Wait:        optionalDuration(settings.wait),
		Lease:       optionalDuration(settings.lease),
	})
	if err != nil {
		return nil, err
	}
	sources, count, err := unpackLeased(response.GetPacked(), response.GetLeases())
	if err != nil {
		return nil, err
	}
	return deliveriesOf(nil, sources, count), nil
}

// Ack settles messages from Receive for good, and returns once that is durable. It works after a lease has ended too.
func (c *Client) Ack(ctx context.Context, deliveries ...Delivery) error {
	named, err := rangesOf(deliveries)
	if err != nil {
		return err
	}
	return c.link.ack(ctx, named)
}

func (l *link) ack(ctx context.Context, named ranges) error {
	for part := range named.requests() {
		if _, err := l.calls.Ack(ctx, &siltv1.AckRequest{Ranges: part}); err != nil {
			return err
		}
	}
	return nil
}

// Release gives messages from Receive back to their group, to be delivered again after delay.
// It leaves alone any whose lease has ended.
func (c *Client) Release(ctx context.Context, delay time.Duration, deliveries ...Delivery) error {
	named, err := rangesOf(deliveries)
	if err != nil {
		return err
	}
	for part := range named.requests() {
		request := &siltv1.ReleaseRequest{Ranges: part, When: &siltv1.ReleaseRequest_Delay{Delay: durationpb.New(delay)}}
		if _, err := c.link.calls.Release(ctx, request); err != nil {
			return err
		}
	}
	return nil
}

// Extend makes the leases of messages from Receive end after lease from now; zero keeps
// their length. If some have ended already, it extends the others and returns ErrLeaseLost.
func (c *Client) Extend(ctx context.Context, lease time.Duration, deliveries ...Delivery) error {
	named, err := rangesOf(deliveries)
	if err != nil {
		return err
	}
	var lost uint64
	for part := range named.requests() {
		response, err := c.link.calls.Extend(ctx, &siltv1.ExtendRequest{Ranges: part, Lease: optionalDuration(lease)})
		if err != nil {
			return err
		}
		lost += response.GetLost()
	}
	if lost > 0 {
		return fmt.Errorf("%w for %d of %d messages", ErrLeaseLost, lost, len(deliveries))
	}
	return nil
}
