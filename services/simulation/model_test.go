package simulation

import (
	"fmt"
	"slices"
	"time"
)

// The model_*_test.go files are the reference model: what a client may conclude from what it has been told.
// They import only the standard library, and keep a record for every message in every group.

// certainty lets the model say that it cannot know, as after a crash in the middle of a request.
type certainty int

const (
	no certainty = iota
	maybe
	yes
)

// rule names a promise of the product.
type rule string

const (
	nothingLost     rule = "nothing acknowledged is lost"
	nothingInvented rule = "nothing is invented"
	onceOnly        rule = "stored once only"
	rightPlace      rule = "stored where it belongs"
	neverEarly      rule = "never early"
	deduplication   rule = "deduplication"
	firstDecision   rule = "the first decision wins"
	checkBacks      rule = "check-backs"
	settledIsFinal  rule = "settled is final"
	keyOrder        rule = "key order"
	oneHolder       rule = "one holder"
	onlyMatching    rule = "only matching messages"
	expiry          rule = "expiry"
	priorities      rule = "priority"
	retries         rule = "retries"
	lengthLimit     rule = "length limit"
	pausing         rule = "pause"
	retention       rule = "retention"
	counts          rule = "counts and fates"
	lookUps         rule = "look-up"
	progress        rule = "progress"
	answers         rule = "requests are answered"
)

// violation is what the model panics with.
type violation struct {
	rule rule
	text string
}

func (r rule) require(holds bool, format string, args ...any) {
	if !holds {
		panic(violation{rule: r, text: fmt.Sprintf(format, args...)})
	}
}

// instant is a reading of either clock, as the time since 1970.
type instant = time.Duration

// extremes are the lowest and highest readings of the wall clock since some moment.
type extremes struct{ low, high instant }

func (e *extremes) include(wall instant) { e.low, e.high = min(e.low, wall), max(e.high, wall) }

const (
	redriveQueue = 1024
	// timerSlot is how late a delayed message may be, and toleratedSetback how far the clock may go back without reordering any.
	timerSlot        = 17 * time.Millisecond
	toleratedSetback = time.Minute
)

type model struct {
	now, wall instant
	// The wall clock in this step, since the bucket began to fail, and in the whole run.
	step, storm, ever extremes
	wasSetFarBack     bool
	// stormy says that the bucket fails or lately has, so that leases may be made, and end, before a consumer hears of them.
	stormy bool
	// Until vagueUntil, there may be leases and waits that the model does not know of.
	vagueUntil instant
	// round counts the times that the server has come to rest. In trimRound, messages were removed before or after the deliveries.
	round, trimRound int
	admissions       int

	topics   []*topic
	messages []*message
	leases   []*lease
	// unconfirmed standings have changes that a crash may undo.
	unconfirmed []*standing
}

type topicSettings struct {
	ttl, retention, maxAge, dedupWindow, checkAfter time.Duration
	maxLength, maxChecks                            int
	dropOldest                                      bool
}

type topic struct {
	topicSettings
	name  string
	id    uint64
	width int
	// queues are in the order of their numbers.
	queues []*queue
	groups []*group

	queueOfKey map[string]int
	windows    map[string]*window
	// coming has the messages that may yet join a queue, and aging the entries that will expire.
	coming []*message
	aging  []*entry
	// withdrawn has the messages that may have been recalled.
	withdrawn []*message

	checksID, halvesID uint64
	transactions       []*transaction
}

type queue struct {
	number, start int
	entries       []*entry
	byKey         map[string][]*entry
}

// entry is a message at a place in a queue. Each redrive of the message makes another.
type entry struct {
	*message
	queue           *queue
	offset, round   int
	stored, expires instant
	// aged says that the wall clock has at some time been past expires.
	aged bool
	// position is zero until it has been looked up.
	position uint64
	// audience is set on a redriven message.
	audience *group
}

func (e *entry) String() string {
	return fmt.Sprintf("%v at %d/%d", e.message, e.queue.number, e.offset)
}

func (t *topic) queue(number int) *queue {
	i, found := slices.BinarySearchFunc(t.queues, number, func(q *queue, number int) int { return q.number - number })
	if !found {
		t.queues = slices.Insert(t.queues, i, &queue{number: number, byKey: map[string][]*entry{}})
	}
	return t.queues[i]
}

func (t *topic) entry(queue, offset int) *entry {
	q := t.queue(queue)
	nothingInvented.require(offset < len(q.entries), "%s has nothing durable at %d/%d", t.name, queue, offset)
	return q.entries[offset]
}

// tick moves the clocks. It is called before and after every jump of the wall clock.
func (m *model) tick(now, wall instant) {
	m.now, m.wall = now, wall
	if !m.stormy {
		m.storm = extremes{wall, wall}
	}
	m.step.include(wall)
	m.storm.include(wall)
	m.ever.include(wall)
	m.wasSetFarBack = m.wasSetFarBack || m.ever.high-wall >= toleratedSetback
	for _, t := range m.topics {
		for _, coming := range t.coming {
			coming.ripe = coming.ripe || wall >= coming.due.low
		}
		for _, w := range t.windows {
			w.sure = w.sure && wall < w.closes.low
		}
		t.aging = slices.DeleteFunc(t.aging, func(e *entry) bool {
			e.aged = wall >= e.expires
			return e.aged
		})
	}
	m.loseLeases(func(l *lease) bool { return l.ends <= now })
}

func (m *model) addEntry(q *queue, of *message, stored instant, ttl time.Duration, audience *group) {
	t, e := of.topic, &entry{message: of, queue: q, offset: len(q.entries), round: m.round, stored: stored, audience: audience}
	rightPlace.require(e.offset == 0 || stored >= q.entries[e.offset-1].stored, "%v has an earlier time than the message before it", e)
	if ttl == 0 || t.ttl > 0 && t.ttl < ttl {
		ttl = t.ttl
	}
	if ttl > 0 {
		if e.expires = stored + ttl; m.step.high >= e.expires {
			e.aged = true
		} else {
			t.aging = append(t.aging, e)
		}
	}
	q.entries, q.byKey[e.key] = append(q.entries, e), append(q.byKey[e.key], e)
	for _, g := range t.groups {
		g.follow(e, no)
	}
}

// trimmed hears where a queue starts now.
func (m *model) trimmed(t *topic, q *queue, start int) {
	retention.require(start <= len(q.entries), "queue %d of %s starts at %d, past all that it was seen to hold", q.number, t.name, start)
	for _, e := range q.entries[min(q.start, start):start] {
		isTooOld := t.maxAge > 0 && m.ever.high-e.stored >= t.maxAge
		retention.require(isTooOld || m.ever.high-e.stored >= t.retention, "%v was removed before its time", e)
		for _, g := range t.groups {
			retention.require(isTooOld || !g.standings[e].isOwed(), "%v was removed, though %s has not settled it", e, g.name)
			m.settle(g.standings[e])
		}
	}
	if start > q.start {
		m.trimRound = m.round
	}
	q.start = start
}

// confirm hears that everything so far is durable.
func (m *model) confirm() { m.unconfirmed = nil }
