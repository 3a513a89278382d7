package frontend

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/cluster"
)

type receiveStream = stream[siltv1.ReceiveStreamRequest, siltv1.ReceiveStreamResponse]

// session is one receive stream. One goroutine takes its requests, one delivers, and one confirms.
type session struct {
	*Frontend
	stream             receiveStream
	member             cluster.Member
	packed, sequential bool

	sending sync.Mutex
	// ticket covers every request taken so far.
	ticket     cluster.Ticket
	restUnseen bool
	// unconfirmed holds the latest request that asked for confirmation, which stands for those before it.
	unconfirmed chan confirmation
}

type confirmation struct {
	serial uint64
	ticket cluster.Ticket
}

func (f *Frontend) serveSession(ctx context.Context, stream receiveStream) error {
	running, stop := f.readUntilDrained(ctx, stream.Interrupt)
	defer stop(nil)
	first, err := receive(running, stream)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	subscription := first.GetSubscription()
	if subscription == nil {
		return refusal.Invalid.Errorf("the first request of a receive stream must have a subscription")
	}
	member, lease, err := f.join(running, subscription, cluster.Join{Session: true, Sequential: subscription.GetSequential()})
	if err != nil {
		return err
	}
	defer member.Close()
	s := &session{
		Frontend: f, stream: stream, member: member, packed: subscription.GetPacked(), sequential: subscription.GetSequential(),
		unconfirmed: make(chan confirmation, 1),
	}
	first.Subscription = nil
	if err := s.take(first); err != nil {
		return err
	}
	if err := s.send(&siltv1.ReceiveStreamResponse{Lease: durationpb.New(lease)}); err != nil {
		return err
	}

	var workers sync.WaitGroup
	workers.Go(func() { stop(s.deliver(running)) })
	workers.Go(func() {
		if err := s.confirmAll(ctx); err != nil {
			stop(err)
		}
	})
	stop(s.takeAll(running))
	if s.restUnseen {
		member.Resign()
	}
	member.Close()
	close(s.unconfirmed)
	workers.Wait()
	if err := context.Cause(running); !errors.Is(err, io.EOF) {
		return err
	}
	return f.Shard.Await(ctx, s.ticket)
}

func (s *session) send(response *siltv1.ReceiveStreamResponse) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.stream.Send(response)
}

func (s *session) takeAll(ctx context.Context) error {
	for {
		request, err := receive(ctx, s.stream)
		if err == nil {
			err = s.take(request)
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) take(request *siltv1.ReceiveStreamRequest) error {
	if request.GetSubscription() != nil {
		return refusal.Invalid.Errorf("only the first request of a receive stream may have a subscription")
	}
	if s.sequential && request.GetSerial() > 0 && len(request.GetReleases()) > 0 {
		s.member.Withhold()
	}
	if err := s.settle(request); err != nil {
		return err
	}
	if s.sequential && request.GetSerial() > 0 {
		s.member.Saw(request.GetSerial())
	}
	s.restUnseen = request.GetRestUnseen()
	if request.GetCreditMessages() > 0 || request.GetCreditBytes() > 0 {
		s.member.Credit(int64(request.GetCreditMessages()), int64(request.GetCreditBytes()))
	}
	if request.GetSerial() > 0 {
		select {
		case <-s.unconfirmed:
		default:
		}
		s.unconfirmed <- confirmation{serial: request.GetSerial(), ticket: s.ticket}
	}
	return nil
}

func (s *session) settle(request *siltv1.ReceiveStreamRequest) (err error) {
	if request.GetAck() != nil {
		if s.ticket, err = s.ack(request.GetAck()); err != nil {
			return err
		}
	}
	for _, release := range request.GetReleases() {
		if _, s.ticket, err = s.release(release); err != nil {
			return err
		}
	}
	if request.GetExtend() != nil {
		_, s.ticket, err = s.extend(request.GetExtend())
	}
	return err
}

func (s *session) confirmAll(ctx context.Context) error {
	for next := range s.unconfirmed {
		if err := s.Shard.Await(ctx, next.ticket); err != nil {
			return err
		}
		if err := s.send(&siltv1.ReceiveStreamResponse{Confirmed: next.serial}); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) deliver(ctx context.Context) error {
	for {
		delivery, err := s.member.Next(ctx, nil, s.outflow.room())
		if err == nil {
			err = s.outflow.write(delivery.Packed, func() error { return s.sendDelivery(delivery) })
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) sendDelivery(delivery cluster.Delivery) error {
	if s.packed || delivery.VoidBelow != 0 {
		return s.send(&siltv1.ReceiveStreamResponse{Leases: delivery.Leases, Packed: delivery.Packed, VoidBelow: delivery.VoidBelow})
	}
	unsent := delivery.Leases
	return streamPlain(delivery.Packed, underLeases(delivery.Leases), func(messages []*siltv1.StoredMessage) error {
		response := &siltv1.ReceiveStreamResponse{Messages: messages}
		if s.sequential { // only a lease says which serial came before it
			response.Leases, unsent = cutLeases(unsent, uint32(len(messages)))
		}
		return s.send(response)
	})
}
