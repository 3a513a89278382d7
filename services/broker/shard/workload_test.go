package shard_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/broker/shard"
	"github.com/siltmq/silt/services/internal/catalog"
	"github.com/siltmq/silt/services/internal/cluster"
)

// One group of a workload keeps its settings, and its deliveries are checked. The other is changed and moved about.
const (
	steadyGroup = 1
	fickleGroup = 2
)

type place struct{ queue, offset uint64 }

// workload uses every feature at random, with jobs that come late and crashes that lose the end of the log.
type workload struct {
	*driver
	random  *rand.Rand
	sent    int
	timers  []batch.Timer
	members []*shard.Member
	leases  []*siltv1.Range

	// These are of the steady group. A holder is the last member that was given the message.
	acked   map[place]bool
	holders map[place]*shard.Member
}

func forEachWorkload(t *testing.T, seeds uint64, test func(*workload)) {
	for seed := range seeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			w := &workload{driver: newDriver(t), random: rand.New(rand.NewPCG(seed, 1)), acked: map[place]bool{}, holders: map[place]*shard.Member{}}
			w.jobBytes = oneOf(w, 1, 500, 1<<20)
			w.command(func() {
				// Many queues make for a short look-ahead in each, which a few messages fill.
				w.putTopic(&catalog.Topic{
					Id: topicID, Queues: oneOf[uint32](w, 2, 2, 2, 2, 2, 512), KeyQueues: 2, MaxChecks: 2,
					MaxLength: oneOf[uint64](w, 0, 0, 60), DropOldest: w.oneIn(2),
				})
				w.putGroup(w.newGroup(steadyGroup))
				w.putGroup(w.newGroup(fickleGroup))
				w.ensureHalves()
				w.ensureDeadLetters()
			})
			w.sync()
			test(w)
		})
	}
}

func oneOf[T any](w *workload, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *workload) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *workload) newGroup(id uint64) *catalog.Group {
	return &catalog.Group{
		Id: id, TopicId: topicID, Name: strconv.FormatUint(id, 10), FilterTags: oneOf(w, "", "red"), Ordered: w.oneIn(5),
		MaxAttempts: new(oneOf[uint32](w, 1, 3)), DeadLetterOrdered: w.oneIn(3), DeadLetterDropped: w.oneIn(2), Paused: id == fickleGroup && w.oneIn(5),
	}
}

func (w *workload) step() {
	switch choice := w.random.IntN(100); {
	case choice < 14 && !w.diskFull:
		w.command(w.sendSome)
	case choice < 24:
		w.command(w.changeMembers)
	case choice < 60 && len(w.leases) > 0:
		w.answer()
	case choice < 70:
		w.pass(oneOf(w, 20*time.Millisecond, 300*time.Millisecond, 3*time.Second, 20*time.Second))
		w.command(func() {})
	case choice < 78 && !w.diskFull:
		w.command(w.operate)
	case choice < 80:
		w.takeCheckpoint()
	case choice < 83:
		w.restart(!w.oneIn(4))
		w.members = nil
	case choice < 92:
		w.flush()
	default:
		w.sync()
	}
	for w.collect(); !w.oneIn(3) && w.doJob(); {
		w.collect()
	}
}

func (w *workload) sendSome() {
	drafts := make([]draft, 1+w.random.IntN(40))
	plain, fancy := w.oneIn(5), w.oneIn(3)
	for i := range drafts {
		w.sent++
		m := &drafts[i]
		if m.name, m.Tag = strconv.Itoa(w.sent), oneOf(w, "red", "red", "blue"); !plain {
			m.OrderKey = oneOf(w, "a", "a", "a", "b", "c", "")
		}
		if fancy && !plain {
			m.Delay, m.TTL = oneOf(w, 0, 0, time.Second, time.Minute, time.Hour), oneOf(w, 0, 0, 10*time.Second)
			m.DedupID = oneOf(w, "", strconv.Itoa(w.random.IntN(50)))
			if m.OrderKey == "" {
				m.Priority = w.random.IntN(3)
			}
		}
	}
	origin := batch.Origin{Sequenced: true}
	copy(origin.Producer[:], drafts[0].name)
	send := cluster.Send{TopicID: topicID, Queue: w.random.Uint32N(2), Partial: true, Batch: w.pack(origin, drafts)}
	if w.oneIn(5) {
		send.TopicID, send.Queue = halvesID, 0
	}
	answer, _, err := w.send(send)
	if errors.Is(err, refusal.TopicFull) {
		return
	}
	require.NoError(w.t, err)
	again, repeated, err := w.send(send)
	require.NoError(w.t, err)
	require.True(w.t, repeated && proto.Equal(answer, again), "a repeat got another answer")
	if drafts[0].Delay > 0 && answer.GetTime() != 0 {
		w.timers = append(w.timers, batch.Timer{Serial: origin.Serial(0), Due: answer.GetTime() + int64(drafts[0].Delay)})
	}
}

func (w *workload) changeMembers() {
	if len(w.members) > 0 && w.random.IntN(5) < len(w.members) {
		i := w.random.IntN(len(w.members))
		oneOf(w, w.Leave, w.Resign)(w.members[i])
		w.members = slices.Delete(w.members, i, i+1)
		return
	}
	session := !w.oneIn(4)
	terms := shard.Terms{Lease: 10 * time.Second, Session: session, Sequential: session && w.oneIn(2)}
	w.members = append(w.members, w.mustJoin(oneOf[uint64](w, steadyGroup, steadyGroup, fickleGroup, fickleGroup, halvesID), terms, oneOf[uint64](w, 1, 10, 1000)))
}

// answer acks, releases or extends some recent lease, which may have run out or been lost in a crash.
func (w *workload) answer() {
	r := proto.CloneOf(w.leases[len(w.leases)-1-w.random.IntN(min(len(w.leases), 12))])
	r.Count = oneOf(w, r.GetCount(), 1+w.random.Uint32N(r.GetCount()))
	ranges, acks := []*siltv1.Range{r}, w.oneIn(2) && !w.diskFull
	var err error
	w.command(func() {
		switch {
		case acks && r.GetGroupId() == halvesID:
			if err = w.decide(ranges, !w.oneIn(3)); errors.Is(err, refusal.Conflict) {
				err = nil
			}
		case acks:
			err = w.takeUnless(w.Ack(ranges))
		case w.oneIn(6):
			_, err = w.Extend(ranges, 0)
		default:
			_, err = w.Release(ranges, cluster.Retry{Backoff: w.oneIn(2), Unseen: w.oneIn(4), DeadLetter: r.GetGroupId() != halvesID && w.oneIn(6)})
		}
	})
	require.NoError(w.t, err)
	if acks && r.GetGroupId() == steadyGroup {
		w.noteAck(r)
		w.flush()
	}
}

func (w *workload) noteAck(r *siltv1.Range) {
	for m := range w.named(r) {
		w.acked[place{m.queue, m.offset}] = true
	}
}

// operate does what an operator, or retention, might.
func (w *workload) operate() {
	switch w.random.IntN(8) {
	case 0:
		w.putGroup(w.newGroup(fickleGroup))
	case 1:
		require.NoError(w.t, w.takeUnless(w.Seek(fickleGroup, []*siltv1.Place{{Queue: w.random.Uint32N(2), Offset: w.random.Uint64N(uint64(w.sent)/2 + 1)}})))
	case 2:
		changed := proto.CloneOf(w.topics[topicID])
		changed.Ttl, changed.Queues = int64(oneOf(w, 0, 0, time.Minute)), changed.GetQueues()+w.random.Uint32N(2)
		w.putTopic(changed)
	case 3:
		limits := &catalog.Topic{Id: topicID, MaxAge: int64(oneOf(w, 0, 0, 2*time.Minute))}
		for _, cut := range w.Cuts(nil, limits) {
			w.take(w.Trim(cut, w.store.firstKept(cut)))
		}
		w.ForgetOldIDs()
	case 4:
		_, err := w.redrive(w.listed(deadLetterID, false), oneOf[uint64](w, steadyGroup, fickleGroup))
		require.NoError(w.t, err)
	case 5:
		if len(w.timers) > 0 {
			err := w.takeUnless(w.Recall(topicID, oneOf(w, w.timers...)))
			require.True(w.t, err == nil || errors.Is(err, refusal.Conflict), err)
		}
	case 6:
		w.count(oneOf[uint64](w, steadyGroup, fickleGroup))
	default:
		_, err := w.Release(w.listed(oneOf[uint64](w, steadyGroup, fickleGroup), true), cluster.Retry{DeadLetter: w.oneIn(2)})
		require.NoError(w.t, err)
	}
}

// listed gives the first of a group's unsettled messages.
func (w *workload) listed(groupID uint64, onlyStuck bool) (ranges []*siltv1.Range) {
	_, found, err := w.Unsettled(cluster.Listing{GroupID: groupID, OnlyStuck: onlyStuck, MaxMessages: 10})
	require.NoError(w.t, err)
	for _, entry := range found {
		ranges = append(ranges, entry.Lease.GetRange())
	}
	return ranges
}

func (w *workload) collect() {
	for _, member := range w.members {
		w.PruneGrants(member)
		for _, grant := range member.Grants {
			if w.leases = append(w.leases, grant.GetRange()); grant.GetRange().GetGroupId() == steadyGroup {
				for m := range w.named(grant.GetRange()) {
					w.checkDelivery(member, m)
				}
			}
		}
		member.Grants = nil
	}
}
