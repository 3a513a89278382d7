package client

import (
	"time"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

const (
	// maxUnconfirmed is how many requests with acks may be unconfirmed. While that many are, acks merge.
	maxUnconfirmed = 2
	// creditSteps makes credit worth a request of its own once this share of the window is free.
	creditSteps = 4
)

// member is a subscription's state on one stream.
type member struct {
	connectedAt time.Time
	// lease is zero until the server has let the member join.
	lease  time.Duration
	window window
	credit credit
	serial uint64
	// writerWoken saves a channel operation for each message settled.
	writerWoken bool
}

type writtenAcks struct {
	serial uint64
	acks   ranges
}

type requests = []*siltv1.ReceiveStreamRequest

func (s *Subscription) greeting() *siltv1.ReceiveStreamRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connectedAt = time.Now()
	s.window = newWindow(s.settings.concurrency, 0, s.connectedAt)
	request := &siltv1.ReceiveStreamRequest{Subscription: s.target}
	// Credit waits for acks left from the last stream, or their messages would come again.
	if len(s.acks) == 0 {
		s.grant(request)
	}
	return request
}

// room gives the credit that would fill the window.
func (s *Subscription) room() credit {
	return credit{
		messages: max(0, min(s.window.size(), s.allowance)-s.inventory.buffered-s.credit.messages),
		bytes:    max(0, maxWindowBytes-s.inventory.bufferedBytes-s.credit.bytes),
	}
}

func (s *Subscription) grant(request *siltv1.ReceiveStreamRequest) {
	room := s.room()
	request.CreditMessages, request.CreditBytes = uint32(room.messages), uint32(room.bytes)
	s.credit.messages += room.messages
	s.credit.bytes += room.bytes
}

func (s *Subscription) creditDue() bool {
	room := s.room()
	return room.messages > 0 && room.messages*creditSteps >= min(s.window.size(), s.allowance) || room.bytes*creditSteps >= maxWindowBytes
}

func (s *Subscription) acksDue() bool { return len(s.acks) > 0 && len(s.unconfirmed) < maxUnconfirmed }

func (s *Subscription) wakeWriterIfDue() {
	if !s.writerWoken && (s.acksDue() || len(s.retries) > 0 || len(s.unseen) > 0 || s.creditDue()) {
		s.writerWoken = true
		s.work.Ring()
	}
}

func (s *Subscription) confirm(serial uint64) {
	for len(s.unconfirmed) > 0 && s.unconfirmed[0].serial <= serial {
		s.unconfirmed = s.unconfirmed[1:]
	}
}

func (s *Subscription) dueRequests() requests {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writerWoken = false
	s.window.advance(time.Now())
	// Releases go before credit, so that the server hands out what was released before anything newer.
	due := s.releases()
	switch {
	case s.acksDue():
		due = append(due, s.ackRequests()...)
	case s.creditDue():
		due = append(due, &siltv1.ReceiveStreamRequest{})
	default:
		return due
	}
	s.grant(due[len(due)-1])
	return due
}

func (s *Subscription) ackRequests() (due requests) {
	for part := range s.acks.requests() {
		s.serial++
		s.unconfirmed = append(s.unconfirmed, writtenAcks{serial: s.serial, acks: part})
		due = append(due, &siltv1.ReceiveStreamRequest{Ack: &siltv1.AckRequest{Ranges: part}, Serial: s.serial})
	}
	s.acks = nil
	return due
}

func (s *Subscription) releases() (due requests) {
	release := func(request *siltv1.ReleaseRequest) {
		due = append(due, &siltv1.ReceiveStreamRequest{Releases: []*siltv1.ReleaseRequest{request}})
	}
	for part := range s.retries.requests() {
		release(&siltv1.ReleaseRequest{Ranges: part, When: &siltv1.ReleaseRequest_Backoff{Backoff: true}})
	}
	for part := range s.unseen.requests() {
		release(&siltv1.ReleaseRequest{Ranges: part, When: &siltv1.ReleaseRequest_Unseen{Unseen: true}})
	}
	s.retries, s.unseen = nil, nil
	return due
}

// extensions renews every lease. Acks that are waiting their turn go too, since nothing renews theirs.
func (s *Subscription) extensions() requests {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := s.ackRequests()
	for part := range s.inventory.unsettled().requests() {
		due = append(due, &siltv1.ReceiveStreamRequest{Extend: &siltv1.ExtendRequest{Ranges: part}})
	}
	return due
}

// shedding gives back what a consumer that has slowed down will not reach soon. It waits
// until the credit is spent, since a delivery on its way would overtake what is given back.
func (s *Subscription) shedding() requests {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.advance(time.Now())
	if size := s.window.size(); s.credit.exhausted() && s.inventory.buffered > hoardedWindows*size {
		s.inventory.shed(size, &s.unseen)
		s.wakeWriterIfDue()
	}
	return s.releases()
}

// farewell writes the last acks and gives back everything else.
func (s *Subscription) farewell() requests {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fail(ErrClosed)
	s.inventory.drop()
	return append(append(s.ackRequests(), s.releases()...), &siltv1.ReceiveStreamRequest{RestUnseen: true})
}
