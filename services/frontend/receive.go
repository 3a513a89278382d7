package frontend

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/catalog"
	"github.com/siltmq/silt/services/internal/cluster"
)

var errNothingNamed = refusal.Invalid.Errorf("the request has no receipts")

// subscription is a request that joins a group.
type subscription interface {
	GetNamespace() string
	GetTopic() string
	GetGroup() string
	GetLease() *durationpb.Duration
}

// optionalLease gives zero for a lease that is absent.
func optionalLease(lease *durationpb.Duration) (time.Duration, error) {
	if lease == nil {
		return 0, nil
	}
	return lease.AsDuration(), catalog.CheckLease(lease.AsDuration())
}

func (f *Frontend) join(ctx context.Context, request subscription, session bool) (cluster.Member, time.Duration, error) {
	lease, err := optionalLease(request.GetLease())
	if err != nil {
		return nil, 0, err
	}
	group, err := f.ensureGroup(ctx, request.GetNamespace(), request.GetTopic(), request.GetGroup())
	if err != nil {
		return nil, 0, err
	}
	if lease == 0 {
		lease = time.Duration(group.GetLease())
	}
	member, err := f.Shard.Join(ctx, group.GetId(), lease, session)
	return member, lease, err
}

func checkCount(count uint32) error {
	if count > batch.MaxMessages {
		return refusal.TooLarge.Errorf("%d messages are over the limit of %d for one call", count, batch.MaxMessages)
	}
	return nil
}

// Receive implements silt.v1.QueueService.
func (f *Frontend) Receive(ctx context.Context, request *siltv1.ReceiveRequest) (*siltv1.ReceiveResponse, error) {
	wait, err := checkDuration("wait", request.GetWait(), maxWait)
	if err := errors.Join(err, checkCount(request.GetMaxMessages())); err != nil {
		return nil, err
	}
	member, _, err := f.join(ctx, request, false)
	if err != nil {
		return nil, err
	}
	defer member.Close()
	ctx, stop := f.untilDrained(ctx)
	defer stop(nil)
	waiting, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()

	member.Credit(int64(max(request.GetMaxMessages(), 1)), 0)
	leases, packed, err := member.Next(ctx, waiting.Done(), pageBytes)
	if err != nil {
		return nil, err
	}
	if request.GetPacked() {
		return &siltv1.ReceiveResponse{Leases: leases, Packed: packed}, nil
	}
	messages, err := gatherPlain(nil, packed, underLeases(leases))
	return &siltv1.ReceiveResponse{Messages: messages}, err
}

func (f *Frontend) ack(request *siltv1.AckRequest) (cluster.Ticket, error) {
	ranges, err := rangesOf(request)
	if err != nil {
		return 0, err
	}
	return f.Shard.Ack(ranges)
}

func (f *Frontend) release(request *siltv1.ReleaseRequest) (uint64, cluster.Ticket, error) {
	ranges, err := rangesOf(request)
	if err != nil {
		return 0, 0, err
	}
	delay, err := checkDuration("delay", request.GetDelay(), catalog.MaxLease)
	if err != nil {
		return 0, 0, err
	}
	return f.Shard.Release(ranges, cluster.Retry{Delay: delay, Backoff: request.GetBackoff(), Unseen: request.GetUnseen()})
}

func (f *Frontend) extend(request *siltv1.ExtendRequest) (uint64, cluster.Ticket, error) {
	ranges, err := rangesOf(request)
	if err != nil {
		return 0, 0, err
	}
	lease, err := optionalLease(request.GetLease())
	if err != nil {
		return 0, 0, err
	}
	return f.Shard.Extend(ranges, lease)
}

// confirm ends a unary settlement. One that names nothing is refused, as it is more likely a mistake than meant.
func (f *Frontend) confirm(ctx context.Context, request settlement, ticket cluster.Ticket, err error) error {
	if err != nil {
		return err
	}
	if len(request.GetReceipts())+len(request.GetRanges()) == 0 {
		return errNothingNamed
	}
	return f.Shard.Await(ctx, ticket)
}

// Ack implements silt.v1.QueueService.
func (f *Frontend) Ack(ctx context.Context, request *siltv1.AckRequest) (*siltv1.AckResponse, error) {
	ticket, err := f.ack(request)
	return &siltv1.AckResponse{}, f.confirm(ctx, request, ticket, err)
}

// Release implements silt.v1.QueueService.
func (f *Frontend) Release(ctx context.Context, request *siltv1.ReleaseRequest) (*siltv1.ReleaseResponse, error) {
	lost, ticket, err := f.release(request)
	return &siltv1.ReleaseResponse{Lost: lost}, f.confirm(ctx, request, ticket, err)
}

// Extend implements silt.v1.QueueService.
func (f *Frontend) Extend(ctx context.Context, request *siltv1.ExtendRequest) (*siltv1.ExtendResponse, error) {
	lost, ticket, err := f.extend(request)
	return &siltv1.ExtendResponse{Lost: lost}, f.confirm(ctx, request, ticket, err)
}
