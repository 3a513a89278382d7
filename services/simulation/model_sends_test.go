package simulation

import (
	"fmt"
	"slices"
	"time"
)

type message struct {
	number int
	topic  *topic
	size   int
	// Its properties are grade, unless that is negative.
	tag, key, dedupID string
	grade, priority   int
	ttl, delay        time.Duration
	appointment       instant
	// No consumer can handle a poisonous message until the faults stop.
	poisonous bool

	// accepted says whether it is to join a queue, and admission orders those that are.
	accepted  certainty
	admission int
	due       extremes
	// ripe says that the wall clock has at some time been past due.
	ripe bool
	// promised is the place that its producer was told, and joined the one where it was found.
	promised *place
	joined   *entry
}

type place struct{ queue, offset int }

func (m *message) String() string { return fmt.Sprintf("m%d", m.number) }

func (m *message) isDelayed() bool { return m.delay != 0 || m.appointment != 0 }

// window is the memory of one deduplication id. It is surely open if sure, and surely closed from closes.high on.
type window struct {
	closes extremes
	sure   bool
}

// offer hears that a message is being sent or committed, perhaps not for the first time, with no answer yet.
func (m *model) offer(sent *message) {
	var due instant
	if sent.isDelayed() {
		due = max(m.wall+sent.delay, sent.appointment)
	}
	if sent.accepted == no {
		sent.accepted, sent.due, sent.topic.coming = maybe, extremes{due, due}, append(sent.topic.coming, sent)
	}
	sent.due.include(due)
	sent.ripe = sent.ripe || due <= m.wall
}

// refuse hears that a message was not stored.
func (m *model) refuse(sent *message, by rule) {
	by.require(sent.joined == nil, "%v is in a queue, but is said not to have been stored", sent)
	sent.accepted = no
	sent.topic.coming = slices.DeleteFunc(sent.topic.coming, func(other *message) bool { return other == sent })
}

// accept hears that a message was stored, and that its delay counts from some time within from.
func (m *model) accept(sent *message, from extremes) {
	m.admissions++
	sent.accepted, sent.admission = yes, m.admissions
	if sent.isDelayed() {
		sent.due = extremes{max(from.low+sent.delay, sent.appointment), max(from.high+sent.delay, sent.appointment)}
		sent.ripe = m.step.high >= sent.due.low
	}
	if w := m.mayRemember(sent); w != nil {
		w.closes.low = m.step.low + sent.topic.dedupWindow
		w.sure = m.step.high < w.closes.low
	}
}

func (m *model) mayRemember(sent *message) *window {
	if sent.dedupID == "" {
		return nil
	}
	t := sent.topic
	if t.windows[sent.dedupID] == nil {
		t.windows[sent.dedupID] = &window{}
	}
	w := t.windows[sent.dedupID]
	w.closes.high = max(w.closes.high, m.step.high+t.dedupWindow+time.Second)
	return w
}

func (m *model) isDuplicate(sent *message) certainty {
	switch w := sent.topic.windows[sent.dedupID]; {
	case w == nil || m.step.low >= w.closes.high:
		return no
	case w.sure:
		return yes
	}
	return maybe
}

// verdict is what a producer is told of one message.
type verdict struct {
	kind  verdictKind
	place place
	// from is when a delay began.
	from instant
}

type verdictKind int

const (
	stored verdictKind = iota
	delayed
	duplicate
	refused
)

func (m *model) answered(sent *message, v verdict) {
	switch v.kind {
	case refused:
		m.refuse(sent, lengthLimit)
		return
	case duplicate:
		deduplication.require(m.isDuplicate(sent) != no, "%v is called a duplicate, but no window is open for %q", sent, sent.dedupID)
		m.refuse(sent, deduplication)
		return
	case delayed:
		neverEarly.require(v.from >= m.step.low, "the delay of %v began %v before it was sent", sent, m.step.low-v.from)
		progress.require(v.from <= m.step.high+toleratedSetback, "the delay of %v began %v after it was sent", sent, v.from-m.step.high)
	case stored:
		sent.promised = &v.place
		sent.checkPromise()
	}
	neverEarly.require((v.kind == delayed) == sent.isDelayed(), "%v has the wrong kind of answer", sent)
	deduplication.require(m.isDuplicate(sent) != yes, "%v was stored within the window of %q", sent, sent.dedupID)
	m.accept(sent, extremes{v.from, v.from})
}

func (m *message) checkPromise() {
	if e := m.joined; e != nil && m.promised != nil {
		rightPlace.require(*m.promised == place{e.queue.number, e.offset}, "%v was said to be at %v", e, *m.promised)
	}
}

// found hears that a message is the next of a queue.
func (m *model) found(q *queue, sent *message, at instant) {
	t := sent.topic
	onceOnly.require(sent.joined == nil, "%v is also at %d/%d", sent.joined, q.number, len(q.entries))
	nothingInvented.require(sent.accepted != no, "%v has joined queue %d, but was refused, recalled, lost or never committed", sent, q.number)
	neverEarly.require(sent.ripe, "%v has joined its queue %v before it is due", sent, sent.due.low-m.wall)
	m.addEntry(q, sent, at, sent.ttl, nil)
	sent.joined = q.entries[len(q.entries)-1]
	sent.checkPromise()
	t.coming = slices.DeleteFunc(t.coming, func(other *message) bool { return other == sent })
	rightPlace.require(sent.priority == max(q.number-redriveQueue, 0), "%v has priority %d", sent.joined, sent.priority)
	if sent.key == "" {
		return
	}
	if _, known := t.queueOfKey[sent.key]; !known {
		t.queueOfKey[sent.key] = q.number
	}
	keyOrder.require(t.queueOfKey[sent.key] == q.number, "%v has left the queue of its key, %d", sent.joined, t.queueOfKey[sent.key])
	for _, other := range t.coming {
		isEarlier := other.accepted == yes && other.admission < sent.admission && other.due.high <= sent.due.low
		keyOrder.require(other.key != sent.key || !isEarlier || other.isDelayed() && m.wasSetFarBack, "%v has overtaken %v", sent.joined, other)
	}
}

// checkArrivals comes when every answered send can be seen. It gives those that should have fallen due by now.
func (t *topic) checkArrivals(wall instant) (overdue []*message) {
	for _, sent := range t.coming {
		nothingLost.require(sent.accepted != yes || sent.isDelayed(), "%v was acknowledged, but is in no queue", sent)
		if sent.accepted == yes && sent.due.high+timerSlot < wall {
			overdue = append(overdue, sent)
		}
	}
	return overdue
}

// abandoned comes after a restart, for a batch that was never answered and is not sent again.
func (m *model) abandoned(batch []*message) {
	for i, sent := range batch {
		nothingLost.require(i == 0 || sent.joined == nil || batch[i-1].joined != nil, "%v is stored without the one before it in its batch", sent)
		if sent.joined == nil {
			m.refuse(sent, nothingInvented)
		}
	}
}

func (m *model) recalled(sent *message, succeeded bool, before certainty) {
	if succeeded {
		neverEarly.require(before != yes || m.step.low < sent.due.high, "%v was recalled after it was due", sent)
		m.refuse(sent, nothingInvented)
		return
	}
	answers.require(m.ever.high >= sent.due.low, "the recall of %v was refused before it was due", sent)
	sent.accepted = before
}

// checkLength hears that so many messages were taken, and how many more were asked for but refused.
func (m *model) checkLength(t *topic, taken, refused int) {
	if t.maxLength == 0 || t.dropOldest {
		lengthLimit.require(refused == 0, "%s refused messages, but has no limit that does so", t.name)
		return
	}
	var longest int
	for _, g := range t.groups {
		waiting := g.count(func(st *standing) bool { return st.isOwed() && m.isAtRest(st) })
		lengthLimit.require(taken == 0 || m.stormy || waiting+taken <= t.maxLength, "%s took %d with %d waiting for %s", t.name, taken, waiting, g.name)
		longest = max(longest, g.count(func(st *standing) bool { return st.settled != yes && st.lease == nil }))
	}
	lengthLimit.require(refused == 0 || m.stormy || longest+taken+refused > t.maxLength, "%s refused %d with at most %d waiting", t.name, refused, longest+taken)
}

type transaction struct {
	*message
	offset int
	// commit is the first decision, once there may have been one.
	decided   certainty
	commit    bool
	checks    int
	notBefore instant
}

// deciding hears that a decision is on its way. Until it is answered, only the same one may follow.
func (m *model) deciding(tx *transaction, commit bool) {
	if tx.decided != yes {
		if tx.commit = commit; commit {
			m.offer(tx.message)
		}
	}
}

// decisionInDoubt hears that a decision may have been made at any time in this step.
func (m *model) decisionInDoubt(tx *transaction) {
	if tx.decided == yes {
		return
	}
	if tx.decided = maybe; tx.commit {
		m.mayRemember(tx.message)
	}
}

func (m *model) decided(all []*transaction, commit, conflict bool) {
	opposed := slices.ContainsFunc(all, func(tx *transaction) bool { return tx.commit != commit })
	firstDecision.require(conflict == opposed, "commit=%v of %v: conflict is %v", commit, all, conflict)
	for _, tx := range all {
		switch was, duplicate := tx.decided, m.isDuplicate(tx.message); {
		case was == yes || !commit:
		case was == no && duplicate == yes:
			m.refuse(tx.message, deduplication)
		case was == no && duplicate == no:
			m.accept(tx.message, extremes{m.step.low, m.step.high + toleratedSetback})
		case tx.dedupID == "":
			tx.accepted, tx.admission = yes, m.admissions // it has no known place among the others
			tx.due.high = max(tx.due.high, m.step.high+toleratedSetback+tx.delay)
		default:
			m.mayRemember(tx.message)
		}
		tx.decided = yes
	}
}

func (m *model) checkedBack(tx *transaction) {
	checkBacks.require(tx.decided != yes, "%v is checked after its decision", tx)
	checkBacks.require(m.now >= tx.notBefore, "%v is checked %v too soon", tx, tx.notBefore-m.now)
	tx.checks++
	checkBacks.require(tx.checks <= tx.topic.maxChecks, "%v is checked %d times", tx, tx.checks)
}
