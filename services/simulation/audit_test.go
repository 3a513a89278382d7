package simulation

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/cluster"
)

// record is a message as the server gives it.
type record struct {
	*message
	offset   int
	stored   instant
	controls batch.Controls
}

// unpack requires each message to be one that was sent, unchanged.
func (w *world) unpack(packed []byte) (records []record) {
	for len(packed) > 0 {
		b, rest, err := batch.Cut(packed)
		nothingInvented.require(err == nil && b.Verify() == nil, "a batch is damaged")
		contents := b.Contents()
		for i := range b.Count() {
			body, attributes := contents.At(i)
			nothingInvented.require(len(body) >= 4 && int(binary.LittleEndian.Uint32(body)) < len(w.messages), "nobody sent %q", body)
			m := w.messages[binary.LittleEndian.Uint32(body)]
			controls, labels := attributes.Controls()
			nothingInvented.require(bytes.Equal(body, m.body()) && string(labels.Tag()) == m.tag && string(controls.OrderKey) == m.key, "%v has changed", m)
			records = append(records, record{m, int(b.Stamp().Offset) + i, instant(b.Stamp().Time), controls})
		}
		packed = rest
	}
	return records
}

// tail reads a queue from an offset to its end, which is not known for the redrive queue. A failing bucket is healed if need be.
func (w *world) tail(topicID uint64, queue, from, end int) (records []record) {
	w.machine.auditing.Store(true)
	defer w.machine.auditing.Store(false)
	for next := from; next < end || queue == redriveQueue; next = from + len(records) {
		var page cluster.Page
		if !w.attempt(func(ctx context.Context) (err error) {
			page, err = w.server.Read(ctx, cluster.Read{TopicID: topicID, Queue: uint32(queue), From: uint64(next), To: uint64(max(end, next+1)), MaxBytes: 1 << 20})
			if queue == redriveQueue && (errors.Is(err, refusal.OutOfRange) || errors.Is(err, refusal.NotFound)) {
				queue, err = -1, nil
			}
			return err
		}) {
			w.heal()
		}
		records = append(records, w.unpack(page.Packed)...)
	}
	return records
}

func (w *world) queuesOf(topicID uint64) []*siltv1.Queue {
	queues, _, err := w.server.Queues(w.ctx, topicID, false)
	w.must(err)
	return queues
}

// audit tells the model what has joined and left the queues, and reports whether there was anything.
func (w *world) audit() (changed bool) {
	for _, t := range w.topics {
		queues := where(w.queuesOf(t.id), func(q *siltv1.Queue) bool { return q.GetEndOffset() > 0 })
		for _, q := range t.queues {
			i := slices.IndexFunc(queues, func(listed *siltv1.Queue) bool { return int(listed.GetNumber()) == q.number })
			nothingLost.require(q.number == redriveQueue || i >= 0 && int(queues[i].GetEndOffset()) >= len(q.entries), "queue %d of %s has become shorter", q.number, t.name)
		}
		for _, listed := range queues {
			q := t.queue(int(listed.GetNumber()))
			for _, r := range w.tail(t.id, q.number, len(q.entries), int(listed.GetEndOffset())) {
				w.logf("%v joins %d/%d", r.message, q.number, r.offset)
				rightPlace.require(r.topic == t, "%v is in %s", r.message, t.name)
				if w.found(q, r.message, r.stored); r.isDelayed() {
					w.seen["timers fired"]++
				}
				changed = true
			}
		}
		changed = w.auditRedrives(t) || changed
		t.checkArrivals(w.wall)
		t.crowd()
		for _, g := range t.groups {
			if w.stormy && len(w.membersOf(g)) > 0 {
				g.unwatch()
			}
			changed = w.auditDeadLetters(g) || changed
		}
		for _, listed := range queues {
			w.trimmed(t, t.queue(int(listed.GetNumber())), int(listed.GetStartOffset()))
		}
		if q := t.queue(redriveQueue); len(q.entries) > 0 {
			start, err := w.server.OffsetAt(w.ctx, t.id, redriveQueue, time.Time{})
			w.must(err)
			w.trimmed(t, q, int(start))
		}
	}
	return changed
}

func (w *world) auditRedrives(t *topic) bool {
	if !slices.ContainsFunc(w.everGroups, func(g *group) bool { return g.topic == t && len(g.letters) > 0 }) {
		return false
	}
	q := t.queue(redriveQueue)
	records := w.tail(t.id, redriveQueue, len(q.entries), 0)
	for _, r := range records {
		w.logf("%v joins %d/%d", r.message, q.number, r.offset)
		i := slices.IndexFunc(w.everGroups, func(g *group) bool { return g.id == r.controls.Audience })
		onlyMatching.require(i >= 0, "%v is redriven to no group", r.message)
		w.foundRedriven(q, r.message, r.stored, w.everGroups[i])
	}
	return len(records) > 0
}

func (w *world) auditDeadLetters(g *group) bool {
	keeper := w.deadLetterGroup(g)
	if keeper == nil {
		nothingLost.require(len(g.letters) == 0, "the dead letters of %s are gone", g.name)
		return false
	}
	records := w.tail(keeper.GetTopicId(), 0, len(g.letters), int(w.queuesOf(keeper.GetTopicId())[0].GetEndOffset()))
	for _, r := range records {
		var death siltv1.DeadLetter
		w.must(proto.Unmarshal(r.controls.Death, &death))
		e := g.topic.entry(int(death.GetQueue()), int(death.GetOffset()))
		w.logf("%v is a dead letter: %v after %d attempts", g.standings[e], death.GetCause(), death.GetAttempts())
		rightPlace.require(e.message == r.message && death.GetGroup() == g.name && death.GetTopic() == g.topic.name, "the dead letter %v has the origin %v", r.message, &death)
		w.buried(g.standings[e], 1<<death.GetCause(), int(death.GetAttempts()))
		w.seen["dead letters of "+death.GetCause().String()]++
	}
	return len(records) > 0
}

// review checks all that the server reports.
func (w *world) review() {
	w.awaitCalm()
	for _, t := range w.topics {
		for waited := time.Duration(0); len(t.checkArrivals(w.wall)) > 0; waited += 100 * time.Millisecond {
			progress.require(waited < patience, "%v are overdue", t.checkArrivals(w.wall))
			w.sleep(100 * time.Millisecond)
		}
		for _, g := range t.groups {
			w.reviewGroup(g)
		}
		var described siltv1.Topic
		w.must(w.server.DescribeTopic(w.ctx, t.id, &described))
		w.checkTopic(t, int(described.GetDelayed()), int(described.GetOpenTransactions()))
		w.seen["parked transactions"] += int(described.GetParkedTransactions())
		w.reviewFates(t)
		w.lookUp(t, fmt.Sprint("k", w.rng.IntN(w.keys)))
	}
}

// reviewGroup gives the group's stuck messages.
func (w *world) reviewGroup(g *group) (stuck []*standing) {
	var described siltv1.Group
	// The first look at a group may set it to work.
	for range 2 {
		w.flush()
		w.settle()
		described.Reset()
		w.must(w.server.DescribeGroup(w.ctx, g.id, &described, patience))
	}
	for _, at := range w.listUnsettled(g.id, true) {
		stuck = append(stuck, g.standings[g.topic.entry(at.queue, at.offset)])
	}
	w.logf("%s has lag %d, and %v stuck", g.name, described.GetLag(), stuck)
	w.seen["stuck messages"] += len(stuck)
	w.checkGroup(g, groupCounts{
		lag: int(described.GetLag()), uncounted: int(described.GetUncounted()),
		leased: int(described.GetLeased()), retrying: int(described.GetRetrying()), stuck: int(described.GetStuck()),
	}, stuck)
	if keeper := w.deadLetterGroup(g); keeper != nil {
		var listed []int
		for _, at := range w.listUnsettled(keeper.GetId(), false) {
			listed = append(listed, at.offset)
		}
		g.checkLetters(listed)
	}
	return stuck
}

func (w *world) listUnsettled(groupID uint64, onlyStuck bool) (places []place) {
	listing := cluster.Listing{GroupID: groupID, OnlyStuck: onlyStuck, MaxMessages: 50, MaxBytes: 16 << 10}
	for {
		page, err := w.server.Unsettled(w.ctx, listing)
		if w.must(err); len(page) == 0 {
			return places
		}
		for _, run := range page {
			queue := run.Lease.GetRange().GetQueue()
			for _, r := range w.unpack(run.Packed) {
				places, listing.From = append(places, place{int(queue), r.offset}), &siltv1.Place{Queue: queue, Offset: uint64(r.offset) + 1}
			}
		}
	}
}

// reviewFates looks up the messages that the model is in doubt about, and some others.
func (w *world) reviewFates(t *topic) {
	for _, q := range t.queues {
		for _, e := range q.entries[q.start:] {
			isInDoubt := func(g *group) bool {
				return g.standings[e].isOpen() && (g.standings[e].settled == maybe || g.standings[e].crowded)
			}
			if q.number == redriveQueue || !slices.ContainsFunc(t.groups, isInDoubt) && !w.oneIn(20) {
				continue
			}
			found, _, err := w.server.Find(w.ctx, cluster.Search{TopicID: t.id, Place: &siltv1.Place{Queue: uint32(q.number), Offset: uint64(e.offset)}})
			w.must(err)
			rightPlace.require(len(found) == 1 && w.unpack(found[0].Packed)[0].message == e.message, "%v is not found there", e)
			counts.require(len(found[0].Fates) == len(t.groups), "%v has %d fates", e, len(found[0].Fates))
			for _, g := range t.groups {
				fate := found[0].Fates[slices.IndexFunc(found[0].Fates, func(f *siltv1.Fate) bool { return f.GetGroup() == g.name })]
				w.logf("%v is %v", g.standings[e], fate.GetState())
				w.checkFate(g.standings[e], strings.TrimPrefix(fate.GetState().String(), "STATE_"))
				w.seen["fates of "+fate.GetState().String()]++
			}
		}
	}
}

func (w *world) lookUp(t *topic, key string) {
	var queued []*entry
	var waiting []*message
	for next := new(cluster.Bookmark); next != nil; {
		found, after, err := w.server.Find(w.ctx, cluster.Search{TopicID: t.id, Key: key, From: *next, MaxMessages: 30, MaxBytes: 1 << 20})
		w.must(err)
		for _, f := range found {
			if r := w.unpack(f.Packed)[0]; f.Timer != nil {
				waiting = append(waiting, r.message)
			} else {
				queued = append(queued, t.entry(int(f.Queue), r.offset))
			}
		}
		next = after
	}
	t.checkLookUp(key, queued, waiting)
}

// reread requires every queue to hold what it was seen to.
func (w *world) reread(t *topic) {
	for _, q := range where(t.queues, func(q *queue) bool { return q.number != redriveQueue }) {
		for i, r := range w.tail(t.id, q.number, q.start, len(q.entries)) {
			e := q.entries[q.start+i]
			nothingLost.require(r.message == e.message && r.stored == e.stored, "%v has been replaced by %v", e, r.message)
		}
	}
}
