package client

import (
	"context"
	"slices"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// AckReceipts settles for good the messages that receipts name, such as those that ListStuck gives.
func (c *Client) AckReceipts(ctx context.Context, receipts ...string) error {
	for part := range slices.Chunk(receipts, maxRequestRanges) {
		if _, err := c.link.calls.Ack(ctx, &siltv1.AckRequest{Receipts: part}); err != nil {
			return err
		}
	}
	return nil
}

// RetryReceipts has messages delivered again at once; a stuck one starts its attempts afresh.
// If some are no longer held, it does the others and returns ErrConflict.
func (c *Client) RetryReceipts(ctx context.Context, receipts ...string) error {
	return c.releaseReceipts(ctx, &siltv1.ReleaseRequest{}, receipts)
}

// RejectReceipts makes messages dead letters, on the same terms. The cause may be nil.
func (c *Client) RejectReceipts(ctx context.Context, cause error, receipts ...string) error {
	return c.releaseReceipts(ctx, rejectionOf(cause).request(nil), receipts)
}

func (c *Client) releaseReceipts(ctx context.Context, request *siltv1.ReleaseRequest, receipts []string) error {
	var lost uint64
	for request.Receipts = range slices.Chunk(receipts, maxRequestRanges) {
		response, err := c.link.calls.Release(ctx, request)
		if err != nil {
			return err
		}
		lost += response.GetLost()
	}
	if lost > 0 {
		return refusal.Conflict.Errorf("%d of %d messages are no longer held: they have been settled, or have gone back to their group", lost, len(receipts))
	}
	return nil
}
