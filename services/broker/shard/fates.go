package shard

import (
	"cmp"
	"slices"

	"github.com/siltmq/silt/pkg/batch"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// maxFates bounds the runs that a cursor remembers were settled in some other way than by an ack.
const maxFates = 1 << 14

// history tells how settled messages ended. From the offset from on, those that it does not list were acked, or filtered out.
type history struct {
	fates spans[siltv1.Fate_State]
	from  uint64
	// late has the latest decisions on half messages that stayed open until from had passed them.
	late spans[siltv1.Fate_State]
}

// count says how many settled messages of [first, end) had a fate, and whether that is known of them all.
func (h *history) count(fate siltv1.Fate_State, first, end uint64) (count uint64, known bool) {
	if h == nil {
		return 0, true
	}
	forgotten := max(min(end, h.from), first) - first
	for _, noted := range h.fates.overlapping(h.late.overlapping(nil, first, end), first, end) {
		if noted = noted.within(first, end); noted.first < h.from {
			forgotten -= noted.within(0, h.from).count()
		}
		if noted.state == fate {
			count += noted.count()
		}
	}
	return count, forgotten == 0
}

func (c *cursor) past() *history {
	if c.history == nil {
		c.history = &history{}
	}
	return c.history
}

func (c *cursor) noteFate(first, end uint64, fate siltv1.Fate_State) {
	if h := c.history; h != nil && first < h.from && c.group.isChecks() {
		if oldest, _ := h.late.min(); h.late.len() >= maxFates {
			h.late.cut(nil, 0, oldest.end, nil)
		}
		h.late.set(span[siltv1.Fate_State]{first: first, end: min(end, h.from), state: fate})
		first = h.from
	}
	if fate == 0 || first >= end {
		return
	}
	h := c.past()
	if h.fates.set(span[siltv1.Fate_State]{first: first, end: end, state: fate}); h.fates.len() > maxFates {
		oldest, _ := h.fates.min()
		h.forget(oldest.end)
	}
}

func (h *history) forget(below uint64) {
	h.fates.cut(nil, 0, below, nil)
	h.from = max(h.from, below)
}

// Fates says what became of a message in each group that it could be for. It is the only one of its batch.
func (s *Shard) Fates(queueID uint64, b batch.Batch) (fates []*siltv1.Fate) {
	q := s.queue(queueID)
	if q == nil {
		return nil
	}
	contents := b.Contents()
	_, attributes := contents.At(0)
	controls, labels := attributes.Controls()
	for _, g := range q.topic.groups {
		if c := s.cursor(g.id, q.number()); g.entry != nil && (!c.isRedrive() || controls.Audience == g.id) {
			fate := &siltv1.Fate{Group: g.entry.GetName()}
			fate.State, fate.Attempts = s.fate(c, b.Stamp(), &controls, labels)
			fates = append(fates, fate)
		}
	}
	slices.SortFunc(fates, func(a, b *siltv1.Fate) int { return cmp.Compare(a.GetGroup(), b.GetGroup()) })
	return fates
}

func (s *Shard) fate(c *cursor, stamp batch.Stamp, controls *batch.Controls, labels batch.Encoded) (_ siltv1.Fate_State, attempts uint32) {
	offset, past := stamp.Offset, cmp.Or(c.history, &history{})
	var known state
	found := c.unsettled(offset, offset+1, 1, nil)
	if len(found) > 0 {
		known = found[0].state
	}
	noted, isNoted := past.fates.at(offset)
	expires := expiryOf(stamp.Time, int64(controls.TTL), c.group.topic.entry.GetTtl())
	switch h := known.hold; {
	case h != nil:
		return h.fate(), known.attempts
	case len(found) == 0 && offset < c.began:
		return siltv1.Fate_STATE_SKIPPED, 0
	case !c.isRedrive() && !c.group.filter.Match(labels):
		return siltv1.Fate_STATE_FILTERED, 0
	case len(found) > 0 || c.isBehindLine(offset, controls.OrderKey):
		if expires != 0 && expires <= s.now.Wall {
			return siltv1.Fate_STATE_EXPIRED, 0
		}
		return siltv1.Fate_STATE_WAITING, known.attempts
	case isNoted:
		return noted.state, 0
	case offset < past.from:
		return siltv1.Fate_STATE_SETTLED, 0
	}
	return siltv1.Fate_STATE_ACKED, 0
}

func (t *terms) fate() siltv1.Fate_State {
	switch {
	case t.leaseID != 0:
		return siltv1.Fate_STATE_LEASED
	case t.doomed:
		return siltv1.Fate_STATE_DEAD_LETTERED
	case t.isStuck():
		return siltv1.Fate_STATE_STUCK
	}
	return siltv1.Fate_STATE_RETRYING
}

func (c *cursor) isBehindLine(offset uint64, key []byte) bool {
	if c.sifting == nil || len(key) == 0 {
		return false
	}
	l := c.sifting.lines[batch.KeyHash(key)]
	_, acked := c.sifting.ackedAhead.at(offset)
	return l != nil && l.closed && offset >= l.behind && !acked
}
