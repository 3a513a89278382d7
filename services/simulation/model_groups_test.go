package simulation

import (
	"fmt"
	"slices"
	"time"
)

// selector is a filter as the server is given it, and its meaning.
type selector struct {
	tags, sql string
	passes    func(*message) bool
}

type groupSettings struct {
	maxAttempts                                           int
	backoff, maxBackoff                                   time.Duration
	ordered, paused, deadLetterOrdered, deadLetterDropped bool
}

type group struct {
	groupSettings
	selector
	name  string
	id    uint64
	topic *topic
	// wasReordered says that ordered has been changed, so that a queue may still be finishing with some keys.
	wasReordered bool
	seeks        int
	seekRound    int

	standings map[*entry]*standing
	all       []*standing
	letters   []*letter
}

// cause is a set of reasons to give a message up.
type cause uint

const (
	failed cause = 1 << (iota + 1)
	abandoned
	rejected
	expired
	overflow
)

// standing is what one group has made of one entry.
type standing struct {
	*entry
	group *group
	// settled is yes once it is acked, skipped, dropped or buried in the dead letters.
	settled certainty
	buried  bool
	// crowded says that the length limit may have dropped it.
	crowded bool

	lease      *lease
	lastHolder *holder
	// It may be delivered again from some time within rest. On the wall clock, that is restEnds.
	rest     extremes
	restEnds instant

	// givenUp says that it is surely stuck or on its way to the dead letters; reasons, why it may be.
	givenUp, mayStick       bool
	reasons, earlierReasons cause
	// Of its attempts, at least failures and at most blamed count against it. Unless counted, the server may know of others.
	attempts, failures, blamed int
	counted                    bool
	// wasLost says that its last attempt surely ended with no word from the consumer.
	wasLost bool
}

func (st *standing) String() string { return fmt.Sprintf("%v in %s", st.entry, st.group.name) }

func (g *group) follow(e *entry, settled certainty) {
	st := &standing{entry: e, group: g, settled: settled, counted: true}
	g.standings[e], g.all = st, append(g.all, st)
}

func (m *model) addGroup(g *group, fromLatest bool) {
	g.standings, g.topic.groups = map[*entry]*standing{}, append(g.topic.groups, g)
	for _, q := range g.topic.queues {
		for _, e := range q.entries {
			if fromLatest || e.offset < q.start || q.number == redriveQueue {
				g.follow(e, yes)
			} else {
				g.follow(e, no)
			}
		}
	}
}

func (g *group) count(match func(*standing) bool) (count int) {
	for _, st := range g.all {
		if match(st) {
			count++
		}
	}
	return count
}

func (st *standing) matches() bool {
	if st.audience != nil {
		return st.audience == st.group
	}
	return st.group.passes(st.message)
}

// isOpen reports whether the group may have yet to settle it.
func (st *standing) isOpen() bool { return st.settled != yes && st.matches() }

// isOwed reports whether the group surely has yet to settle it.
func (st *standing) isOwed() bool {
	isKept := !st.aged && !st.crowded || st.lease != nil || st.group.deadLetterDropped
	return st.settled == no && st.matches() && isKept
}

// isAtRest reports whether nothing can be holding it.
func (m *model) isAtRest(st *standing) bool {
	return st.lease == nil && st.reasons == 0 && !st.aged && !st.crowded && m.now >= max(st.rest.high, m.vagueUntil)
}

// line gives the entries that are delivered in order with it, itself among them.
func (st *standing) line(wholeQueue bool) []*entry {
	if wholeQueue {
		return st.queue.entries
	} else if st.key == "" {
		return nil
	}
	return st.queue.byKey[st.key]
}

// crowd notes what the length limit may be dropping.
func (t *topic) crowd() {
	for _, g := range t.groups {
		if t.dropOldest && g.count((*standing).isOpen) > t.maxLength {
			for _, st := range g.all {
				st.crowded = st.crowded || st.isOpen()
			}
		}
	}
}

// doubt forgets what a crash may have undone.
func (st *standing) doubt() {
	if st.settled == yes {
		st.settled = maybe
	}
	st.endLease()
	st.givenUp, st.reasons, st.rest = false, st.reasons|st.earlierReasons, extremes{}
	st.attempts, st.failures, st.counted, st.wasLost = 0, 0, false, false
}

// restarted hears that the server is up again. It takes no longer than longestHold for all older leases and waits to end.
func (m *model) restarted(crashed bool, longestHold time.Duration) {
	for _, l := range m.leases {
		l.alone = min(l.alone, maybe)
	}
	m.loseLeases(func(l *lease) bool { return l.holder.session })
	if crashed {
		for _, l := range m.leases {
			l.blame() // it may have run out unrecorded
		}
		for _, st := range m.unconfirmed {
			if !st.buried || st.settled != yes { // a dead letter is seen only once it is durable
				st.doubt()
			}
		}
	}
	m.confirm()
	m.vagueUntil = m.now + longestHold
	for _, l := range m.leases {
		l.ends = m.now + min(l.wallEnds-m.wall, l.length)
	}
	for _, t := range m.topics {
		for _, tx := range t.transactions {
			tx.notBefore = 0
		}
		for _, g := range t.groups {
			for _, st := range g.all {
				st.rest.low = min(st.rest.low, m.now+st.restEnds-m.wall)
			}
		}
	}
	m.tick(m.now, m.wall)
}

// forgetAttempts comes once the queues have been read after a crash, as the last leases may have reached nobody.
func (m *model) forgetAttempts() {
	for _, t := range m.topics {
		for _, g := range t.groups {
			for _, st := range g.all {
				st.counted = false
			}
		}
	}
}

// seeking comes before a seek to an offset in each of some queues, and sought after it is confirmed.
func (m *model) seeking(g *group, to map[int]int) (doubt, sought func()) {
	each := func(moved func(st *standing, isSkipped bool)) {
		g.seeks, g.seekRound = g.seeks+1, m.round
		for _, st := range g.all {
			st.endLease()
			if offset, named := to[st.queue.number]; named {
				moved(st, st.offset < max(offset, st.queue.start))
			}
		}
	}
	doubt = func() {
		for _, l := range m.leases {
			if l.isLive() && l.group == g {
				l.blame()
			}
		}
		each(func(st *standing, _ bool) {
			st.doubt()
			st.settled = maybe
		})
	}
	sought = func() {
		each(func(st *standing, isSkipped bool) {
			was := *st
			if *st = (standing{entry: st.entry, group: g, counted: true}); isSkipped {
				st.settled, st.buried, st.crowded = yes, was.buried, was.crowded
			}
		})
	}
	return doubt, sought
}

// refilter changes a group's filter. What either filter fails may or may not have been passed over for good.
func (g *group) refilter(to selector) {
	for _, st := range g.all {
		if st.audience == nil && st.settled == no && (!g.passes(st.message) || !to.passes(st.message)) {
			st.settled = maybe
			st.doubt()
		}
	}
	g.selector = to
}

// letter is a message in a dead-letter topic.
type letter struct {
	*entry
	// disposed says whether it has been purged or redriven; redriven, whether it is to join the redrive queue.
	disposed, redriven certainty
}

func (m *model) buried(st *standing, why cause, attempts int) {
	g, reasons := st.group, st.reasons
	if g.deadLetterDropped && st.aged {
		reasons |= expired
	}
	if g.deadLetterDropped && st.crowded {
		reasons |= overflow
	}
	settledIsFinal.require(st.settled != yes, "%v is dead-lettered after it was settled", st)
	oneHolder.require(st.lease == nil, "%v is dead-lettered while it is leased", st)
	retries.require(reasons&why != 0, "%v is dead-lettered for cause %b, which is not among %b", st, why, reasons)
	retries.require(why&(failed|abandoned) == 0 || g.isLastAttempt(attempts), "%v is dead-lettered after %d attempts", st, attempts)
	keyOrder.require(why&(failed|abandoned) == 0 || st.key == "" || g.deadLetterOrdered, "%v is dead-lettered instead of leaving its key stuck", st)
	st.settled, st.buried = yes, true
	g.letters = append(g.letters, &letter{entry: st.entry})
}

func (m *model) foundRedriven(q *queue, sent *message, at instant, audience *group) {
	i := -1
	for j, l := range audience.letters {
		if l.message == sent && l.redriven != no && (i < 0 || l.redriven == yes) {
			i = j
		}
	}
	onceOnly.require(i >= 0, "%v is in the redrive queue once more than it was redriven to %s", sent, audience.name)
	audience.letters[i].redriven = no
	m.addEntry(q, sent, at, 0, audience)
}

// deliverable gives a message that a consumer with credit must be given, if there is one.
func (m *model) deliverable(g *group) *standing {
	for _, st := range g.all {
		isBlocked := func(e *entry) bool {
			other := g.standings[e]
			return other != st && other.isOpen() && (other.offset < st.offset || !m.isAtRest(other))
		}
		if !g.paused && st.isOwed() && m.isAtRest(st) && !slices.ContainsFunc(st.line(g.ordered || g.wasReordered), isBlocked) {
			return st
		}
	}
	return nil
}
