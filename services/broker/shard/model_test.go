package shard_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/broker/shard"
	"github.com/siltmq/silt/services/internal/catalog"
	"github.com/siltmq/silt/services/internal/cluster"
)

const (
	modelQueues = 2
	modelLease  = 10 * time.Second
)

// message is the model's plain record of one message.
type message struct {
	acked bool
	// Until busyUntil it must not be delivered. A holder's session ends that early.
	busyUntil int64
	leaseID   uint64
	holder    *shard.Member
}

// model checks a shard, which works on runs, against a list of messages.
type model struct {
	*driver
	random   *rand.Rand
	messages [modelQueues][]message
	members  []*shard.Member
	leases   []*siltv1.Range
}

func TestAgainstModel(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			m := &model{driver: newDriver(t), random: rand.New(rand.NewPCG(seed, 0))}
			m.command(func() {
				m.putTopic(&catalog.Topic{Id: topicID, Queues: modelQueues})
				m.putGroup(&catalog.Group{Id: 1, TopicId: topicID, MaxAttempts: new(uint32(0))})
			})
			for range 400 {
				m.step()
				m.sync()
				m.collect()
				m.checkLag()
			}
			m.drain()
		})
	}
}

func (m *model) step() {
	switch choice := m.random.IntN(20); {
	case choice < 3:
		queue, count := m.random.IntN(modelQueues), 1+m.random.IntN(20)
		m.command(func() { m.mustSend(uint32(queue), make([]draft, count)) })
		m.messages[queue] = append(m.messages[queue], make([]message, count)...)
	case choice < 6:
		m.join(m.random.IntN(2) == 0, 1+m.random.Uint64N(30))
	case choice < 8 && len(m.members) > 0:
		m.leave(m.random.IntN(len(m.members)))
	case choice < 16 && len(m.leases) > 0:
		m.settle()
	case choice < 18:
		m.pass(time.Duration(m.random.IntN(5000)) * time.Millisecond)
	case choice == 18:
		m.takeCheckpoint()
	default:
		m.sync() // the model has no notion of a lost lease record
		m.restart(m.random.IntN(2) == 0)
		for _, member := range m.members {
			m.endSession(member)
		}
		m.members = nil
	}
}

func (m *model) join(session bool, want uint64) {
	m.command(func() {
		m.members = append(m.members, m.mustJoin(1, shard.Terms{Lease: modelLease, Session: session}, want))
	})
}

func (m *model) leave(i int) {
	member := m.members[i]
	m.members = slices.Delete(m.members, i, i+1)
	m.endSession(member)
	m.command(func() { m.Leave(member) })
}

func (m *model) endSession(member *shard.Member) {
	for _, queue := range m.messages {
		for i := range queue {
			if queue[i].holder == member {
				queue[i] = message{acked: queue[i].acked}
			}
		}
	}
}

// settle acks, releases or extends part of some recent lease, which may have run out.
func (m *model) settle() {
	lease := m.leases[len(m.leases)-1-m.random.IntN(min(len(m.leases), 8))]
	skip := m.random.Uint32N(lease.GetCount())
	r := &siltv1.Range{GroupId: 1, LeaseId: lease.GetLeaseId(), Queue: lease.GetQueue(), Offset: lease.GetOffset() + uint64(skip), Count: 1 + m.random.Uint32N(lease.GetCount()-skip)}
	named := m.messages[r.GetQueue()][r.GetOffset():][:r.GetCount()]
	kind, length := m.random.IntN(3), time.Duration(m.random.IntN(3))*time.Second
	var wantLost uint64
	for i := range named {
		switch state := &named[i]; {
		case kind == 0:
			*state = message{acked: true}
		case state.leaseID != r.GetLeaseId() || state.busyUntil <= m.clock.Wall:
			wantLost++
		case kind == 1:
			*state = message{busyUntil: m.clock.Wall + int64(length)}
		default:
			state.busyUntil = m.clock.Wall + int64(length+time.Second)
		}
	}
	m.command(func() {
		var lost uint64
		var err error
		switch ranges := []*siltv1.Range{r}; kind {
		case 0:
			err = m.takeUnless(m.Ack(ranges))
		case 1:
			lost, err = m.Release(ranges, cluster.Retry{Delay: length})
		default:
			lost, err = m.Extend(ranges, length+time.Second)
		}
		require.NoError(m.t, err)
		require.Equal(m.t, wantLost, lost)
	})
}

func (m *model) collect() {
	for _, member := range m.members {
		for _, grant := range member.Grants {
			r := grant.GetRange()
			m.leases = append(m.leases, r)
			for offset := r.GetOffset(); offset < r.GetOffset()+uint64(r.GetCount()); offset++ {
				state := &m.messages[r.GetQueue()][offset]
				require.False(m.t, state.acked, "an acked message came back")
				require.LessOrEqual(m.t, state.busyUntil, m.clock.Wall, "a held message was delivered")
				if *state = (message{busyUntil: m.clock.Wall + int64(modelLease), leaseID: r.GetLeaseId()}); member.Session {
					state.holder = member
				}
			}
		}
		member.Grants = nil
	}
}

func (m *model) checkLag() {
	var lag, leased uint64
	for _, queue := range m.messages {
		for _, state := range queue {
			if !state.acked {
				lag++
			}
			if state.leaseID != 0 && state.busyUntil > m.clock.Wall {
				leased++
			}
		}
	}
	described := m.describe(1)
	require.Equal(m.t, []uint64{lag, leased}, []uint64{described.GetLag(), described.GetLeased()})
}

// drain checks that every message that is not acked is delivered again.
func (m *model) drain() {
	for len(m.members) > 0 {
		m.leave(0)
		m.collect()
	}
	m.pass(time.Hour)
	m.join(true, 1<<20)
	m.collect()
	for _, queue := range m.messages {
		for _, state := range queue {
			require.True(m.t, state.acked || state.holder == m.members[0])
		}
	}
}
