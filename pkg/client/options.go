package client

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// ConsumeOption configures Consume and Subscribe.
type ConsumeOption interface {
	option
	forConsume()
}

// ReceiveOption configures Receive.
type ReceiveOption interface {
	option
	forReceive()
}

// ReadOption configures Read and ReadBatches.
type ReadOption interface {
	option
	forRead()
}

// LeaseOption is both a ConsumeOption and a ReceiveOption.
type LeaseOption interface {
	ConsumeOption
	ReceiveOption
}

// BufferOption is both a ConsumeOption and a ReadOption.
type BufferOption interface {
	ConsumeOption
	ReadOption
}

// LimitOption is a ConsumeOption, a ReceiveOption and a ReadOption.
type LimitOption interface {
	ConsumeOption
	ReceiveOption
	ReadOption
}

// WithConcurrency sets how many handlers Consume runs at once. With 1, the default, they see messages in delivery order.
func WithConcurrency(handlers int) ConsumeOption {
	return setter(func(s *settings) { s.concurrency = handlers })
}

// WithLease sets how long a message stays with a consumer that has gone silent, from 100 ms to 12 h.
// Zero, the default, takes the group's lease.
func WithLease(lease time.Duration) LeaseOption {
	return setter(func(s *settings) { s.lease = lease })
}

// WithTags gives the group a filter on tags, such as "TagA || TagB", or "*" for all. With neither this nor
// WithSQL, a member takes the group's filter as it is. One that differs replaces the
// group's if that has no members, and is otherwise refused with ErrConflict.
func WithTags(expression string) LeaseOption {
	return setter(func(s *settings) { s.filter = &siltv1.Filter{Tags: expression, Sql: s.filter.GetSql()} })
}

// WithSQL gives the group an SQL92 condition on properties as its filter, on the terms of WithTags. With both, a message must pass both.
func WithSQL(condition string) LeaseOption {
	return setter(func(s *settings) { s.filter = &siltv1.Filter{Tags: s.filter.GetTags(), Sql: condition} })
}

// Ordered makes the group deliver each queue in order, on the terms of WithTags. Messages with an OrderKey do not need it.
func Ordered() LeaseOption {
	return setter(func(s *settings) { s.ordered = true })
}

// Broadcast gives this consumer every message sent from now on, through a group of its own named GROUP@CONSUMER.
// An empty name makes one up, which lasts as long as the subscription or, in Receive, as the client.
func Broadcast(consumer string) LeaseOption {
	return setter(func(s *settings) { s.broadcast, s.consumer = true, consumer })
}

// WithIdleExpiry sets how long the position of a Broadcast consumer outlives it. Zero, the default, is 1 hour.
func WithIdleExpiry(expiry time.Duration) LeaseOption {
	return setter(func(s *settings) { s.idleExpiry = expiry })
}

// Sequential lets Next give several messages of one ordering key at a time. The caller must handle messages
// strictly in order and, once it has given one back in any way, must Release instead of handling
// the later ones of that key that Next has given it. Consume does all this at a concurrency of 1.
func Sequential() ConsumeOption {
	return setter(func(s *settings) { s.sequential = true })
}

// WithMaxMessages limits how many messages are taken in all. Zero is the
// default: one for Receive, which can take up to 65,536, and no limit otherwise.
func WithMaxMessages(count int) LimitOption {
	return setter(func(s *settings) { s.maxMessages = count })
}

// WithWait makes Receive wait up to this long, at most 5 min, for a first message.
func WithWait(wait time.Duration) ReceiveOption {
	return setter(func(s *settings) { s.wait = wait })
}

// ReuseBuffers recycles the memory of messages, which spares the garbage collector at high rates.
// A Record, its body and its slice are then valid only until the next iteration; a Delivery,
// until its handler returns or it is acked, retried or released.
func ReuseBuffers() BufferOption {
	return setter(func(s *settings) { s.reuseBuffers = true })
}

// FromOffset starts a read at an offset, in every queue read, instead of at the earliest message.
func FromOffset(offset uint64) ReadOption {
	return setter(func(s *settings) { s.from.Start = &siltv1.Selection_Offset{Offset: offset} })
}

// FromTime starts a read at the first message stored at or after a time.
func FromTime(start time.Time) ReadOption {
	return setter(func(s *settings) { s.from.Start = &siltv1.Selection_Time{Time: timestamppb.New(start)} })
}

// FromLatest starts a read at the next message to be sent.
func FromLatest() ReadOption {
	return setter(func(s *settings) { s.from.Start = &siltv1.Selection_Latest{Latest: true} })
}

// OnQueue reads one queue of the topic instead of all.
func OnQueue(queue uint32) ReadOption {
	return setter(func(s *settings) { s.from.Queue = &queue })
}

// Follow makes a read wait for new messages instead of stopping at the end.
func Follow() ReadOption {
	return setter(func(s *settings) { s.follow = true })
}

type settings struct {
	concurrency, maxMessages int
	lease, wait              time.Duration
	from                     *siltv1.Selection
	follow, reuseBuffers     bool

	filter                         *siltv1.Filter
	ordered, sequential, broadcast bool
	consumer                       string
	idleExpiry                     time.Duration
}

// isAnonymous is true of a broadcast consumer whose name is to be made up.
func (s *settings) isAnonymous() bool { return s.broadcast && s.consumer == "" }

// broadcastName is empty for a member that shares its group.
func (s *settings) broadcastName(madeUp string) string {
	if s.isAnonymous() {
		return madeUp
	}
	return s.consumer
}

type option interface{ apply(*settings) }

// setter implements every kind of option. A constructor's result type says where its option fits.
type setter func(*settings)

func (f setter) apply(s *settings) { f(s) }
func (setter) forConsume()         {}
func (setter) forReceive()         {}
func (setter) forRead()            {}

func settingsOf[O option](options []O) (settings, error) {
	s := settings{concurrency: 1, from: &siltv1.Selection{}}
	for _, option := range options {
		option.apply(&s)
	}
	switch {
	case s.concurrency < 1 || s.concurrency > maxConcurrency:
		return s, refusal.Invalid.Errorf("concurrency %d is not between 1 and %d", s.concurrency, maxConcurrency)
	case s.sequential && s.concurrency > 1:
		return s, refusal.Invalid.Errorf("a sequential consumer cannot have a concurrency of %d", s.concurrency)
	case s.idleExpiry != 0 && !s.broadcast:
		return s, refusal.Invalid.Errorf("an idle expiry is for a broadcast consumer; a shared group has it among its settings")
	case s.maxMessages < 0:
		return s, refusal.Invalid.Errorf("message limit %d is negative", s.maxMessages)
	}
	return s, nil
}

// optionalDuration leaves out a zero, so that the server's default applies.
func optionalDuration(duration time.Duration) *durationpb.Duration {
	if duration == 0 {
		return nil
	}
	return durationpb.New(duration)
}
