package simulation

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"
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
