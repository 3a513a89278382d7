package broker

import (
	"context"
	"errors"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/bell"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/broker/shard"
	"github.com/siltmq/silt/services/internal/cluster"
	"github.com/siltmq/silt/services/internal/journal"
)

const (
	// grantBytes is about the most that a member is granted before it is sent, so that one on a slow link hoards little.
	grantBytes = 4 << 20
)

var errLeft = refusal.Unavailable.Errorf("the consumer has left its group")

// member implements cluster.Member. The journal's lock guards it.
type member struct {
	broker  *Broker
	state   *shard.Member
	session bool
	topicID uint64
	wake    bell.Bell

	messages, bytes int64
	bytesLimited    bool
	// usualSize is that of the messages last sent, or zero. The shard counts messages, so credit in bytes goes by it.
	usualSize int64
	closed    bool
}

// Join implements cluster.Shard.
func (b *Broker) Join(ctx context.Context, groupID uint64, lease time.Duration, session bool) (cluster.Member, error) {
	if err := b.catchUp(ctx); err != nil {
		return nil, err
	}
	s := b.enter()
	defer b.leave()
	state, err := s.Join(groupID, lease, session)
	if err != nil {
		return nil, b.explain(err)
	}
	m := &member{broker: b, state: state, session: session, topicID: state.TopicID(), wake: bell.New(), bytes: math.MaxInt64 / 2}
	state.Owner = m
	b.noteWaiter()
	b.members++
	return m, nil
}

func (m *member) Close() { m.end((*shard.Shard).Leave) }

func (m *member) Resign() { m.end((*shard.Shard).Resign) }

func (m *member) end(leave func(*shard.Shard, *shard.Member)) {
	s := m.broker.enter()
	defer m.broker.leave()
	if !m.closed {
		m.closed = true
		m.broker.members--
		leave(s, m.state)
		m.wake.Ring()
	}
}

func (m *member) Credit(messages, bytes int64) {
	s := m.broker.enter()
	defer m.broker.leave()
	if bytes > 0 && !m.bytesLimited {
		m.bytes, m.bytesLimited = 0, true
	}
	m.messages, m.bytes = min(m.messages+messages, math.MaxInt64/2), min(m.bytes+bytes, math.MaxInt64/2)
	m.ask(s)
}

// ask tells the shard how many more messages the member's credit covers.
func (m *member) ask(s *shard.Shard) {
	size := m.usualSize
	if size == 0 {
		size = s.UsualSize(m.state)
	}
	want := min(m.messages, (min(m.bytes, grantBytes)+size-1)/size)
	if m.bytes <= 0 {
		s.ReturnGrants(m.state)
	}
	for _, grant := range m.state.Grants {
		want -= int64(grant.GetRange().GetCount())
	}
	s.Want(m.state, uint64(max(want, 0)))
}

func (m *member) Next(ctx context.Context, wait <-chan struct{}, maxBytes int) ([]*siltv1.Lease, []byte, error) {
	for waiting := true; ; {
		grants, credit, err := m.grants()
		if err != nil || len(grants) == 0 && !waiting {
			return nil, nil, err
		}
		if len(grants) > 0 {
			leases, packed, err := m.read(ctx, grants, int(min(credit, int64(maxBytes))))
			if !wasRemoved(err) {
				return leases, packed, err
			}
			continue
		}
		select {
		case <-m.wake:
		case <-wait:
			waiting = false
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
}

// wasRemoved reports whether a read failed because retention or a deletion came first.
func wasRemoved(err error) bool { return errors.Is(err, refusal.OutOfRange) }

// grants gives what to send next, and the credit in bytes.
func (m *member) grants() ([]*siltv1.Lease, int64, error) {
	s := m.broker.enter()
	defer m.broker.leave()
	if m.closed {
		return nil, 0, errLeft
	} else if m.state.Gone() {
		return nil, 0, cluster.ErrNoGroup
	}
	s.PruneGrants(m.state)
	if m.session || len(m.state.Grants) == 0 {
		m.ask(s)
		m.broker.carryOut()
	}
	m.state.Loading = len(m.state.Grants) > 0
	return m.state.Grants, m.bytes, nil
}

// read packs as much of the grants as fits in room, and marks that as sent.
func (m *member) read(ctx context.Context, grants []*siltv1.Lease, room int) ([]*siltv1.Lease, []byte, error) {
	ranges := make([]journal.Range, len(grants))
	for i, grant := range grants {
		r := grant.GetRange()
		ranges[i] = journal.Range{Queue: shard.QueueID(m.topicID, r.GetQueue()), From: r.GetOffset(), To: r.GetOffset() + uint64(r.GetCount())}
		if grant.GetAttempt() == 1 {
			ranges[i].Horizon = math.MaxUint64
		}
	}
	packed, count, err := m.broker.journal.Read(ctx, ranges, room)
	if err != nil {
		return nil, nil, err
	}
	var leases []*siltv1.Lease
	for i := 0; count > 0; i++ {
		lease := grants[i]
		if count < uint64(lease.GetRange().GetCount()) {
			lease = proto.CloneOf(lease)
			lease.Range.Count = uint32(count)
		}
		leases, count = append(leases, lease), count-uint64(lease.GetRange().GetCount())
	}
	m.sent(leases, len(packed))
	return leases, packed, nil
}

func (m *member) sent(leases []*siltv1.Lease, bytes int) {
	s := m.broker.enter()
	defer m.broker.leave()
	m.state.Loading = false
	var count int64
	for _, lease := range leases {
		count += int64(lease.GetRange().GetCount())
		m.state.Sent(lease.GetRange())
	}
	m.messages, m.bytes, m.usualSize = m.messages-count, m.bytes-int64(bytes), int64(bytes)/count
	if m.session {
		m.ask(s)
	}
}

// Ack implements cluster.Shard.
func (b *Broker) Ack(ranges []*siltv1.Range) (cluster.Ticket, error) {
	s := b.enter()
	defer b.leave()
	step, err := s.Ack(ranges)
	if err != nil {
		return 0, err
	}
	return b.take(step)
}

// Release implements cluster.Shard.
func (b *Broker) Release(ranges []*siltv1.Range, retry cluster.Retry) (uint64, cluster.Ticket, error) {
	return b.changeLeases(func(s *shard.Shard) (uint64, error) { return s.Release(ranges, retry) })
}

// Extend implements cluster.Shard.
func (b *Broker) Extend(ranges []*siltv1.Range, length time.Duration) (uint64, cluster.Ticket, error) {
	return b.changeLeases(func(s *shard.Shard) (uint64, error) { return s.Extend(ranges, length) })
}

func (b *Broker) changeLeases(change func(*shard.Shard) (uint64, error)) (uint64, cluster.Ticket, error) {
	lost, err := change(b.enter())
	b.leave()
	return lost, cluster.Ticket(b.journal.Tail()), err
}

// DescribeGroup implements cluster.Shard.
func (b *Broker) DescribeGroup(ctx context.Context, groupID uint64, group *siltv1.Group) error {
	if err := b.catchUp(ctx); err != nil {
		return err
	}
	s := b.enter()
	defer b.leave()
	return b.explain(s.Describe(groupID, group))
}
