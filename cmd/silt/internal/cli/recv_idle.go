package cli

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/siltmq/silt/pkg/client"
)

// lastLook lets in a delivery that was on its way when --idle ran out.
const lastLook = 50 * time.Millisecond

// next waits for messages. It returns io.EOF after --count or --idle, and an error if the server stays away.
func (r *receiver) next(ctx context.Context) ([]client.Delivery, error) {
	for quiet := time.Duration(0); ; {
		wait := watchInterval
		if r.idle > 0 {
			wait = max(min(wait, r.idle-quiet), lastLook)
		}
		waiting, cancel := context.WithTimeout(ctx, wait)
		deliveries, err := r.subscription.Next(waiting)
		cancel()
		switch {
		case ctx.Err() != nil || !errors.Is(err, context.DeadlineExceeded):
			return deliveries, err
		case r.idle > 0 && quiet >= r.idle:
			return nil, io.EOF
		}
		group, err := r.describeGroup(ctx)
		if err != nil {
			return nil, err
		}
		// Silence is not idleness while reconnecting, nor while the server is looking for messages or fetching them.
		if quiet += wait; group.GetMembers() == 0 || group.GetDeliverable() > 0 {
			quiet = 0
		}
	}
}
