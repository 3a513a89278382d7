package simulation

import (
	"slices"
	"time"
)

// holder is a consumer.
type holder struct {
	name                string
	session, sequential bool
	// A metered consumer gives credit in bytes too, and so may be leased more than it is sent.
	metered bool
	length  time.Duration
	// received counts the messages that it has been given, and holding those that it still has.
	received, holding int
}

type lease struct {
	*standing
	id     uint64
	holder *holder
	length time.Duration
	// ends is on the steady clock, and wallEnds on the wall clock.
	ends, wallEnds instant
	inOrder        bool
	// alone says whether it was all that its holder had.
	alone certainty
	// serial is the holder's count of messages with this one, and seeks the group's count of those.
	serial, seeks int
}

func (l *lease) isLive() bool { return l.lease == l }

// grant is what the server says of a delivery.
type grant struct {
	id                             uint64
	attempt                        int
	redelivered, ordered, allInOne bool
}

func (m *model) delivered(st *standing, to *holder, g grant) *lease {
	group := st.group
	settledIsFinal.require(st.settled != yes, "%v is delivered after it was settled", st)
	onlyMatching.require(st.matches(), "%v is delivered, but is not for that group", st)
	if st.lease != nil {
		oneHolder.require(false, "%v is given to %s while %s holds it", st, to.name, st.lease.holder.name)
	}
	retries.require(!st.givenUp, "%v is delivered after it was given up", st)
	retries.require(m.now >= st.rest.low, "%v is delivered %v before its back-off ends", st, st.rest.low-m.now)
	retries.require(!st.counted || g.attempt == st.attempts+1, "%v has attempt %d after %d", st, g.attempt, st.attempts)
	retries.require(g.attempt > st.failures && (g.redelivered || st.attempts == 0), "%v has attempt %d, redelivered %v, after %d", st, g.attempt, g.redelivered, st.attempts)
	expiry.require(st.expires == 0 || m.storm.low < st.expires, "%v is delivered %v after it expired", st, m.wall-st.expires)
	pausing.require(!group.paused || m.stormy, "%v is delivered while the group is paused", st)
	keyOrder.require(g.allInOne == group.ordered || group.wasReordered && group.ordered && st.key != "", "%v has the wrong kind of order", st)
	keyOrder.require(g.ordered == (g.allInOne || st.key != ""), "%v is marked ordered=%v", st, g.ordered)
	for _, e := range st.line(g.allInOne) {
		if other := group.standings[e]; other != st && other.isOpen() {
			m.checkTurn(st, other, to)
		}
	}
	to.received, to.holding = to.received+1, to.holding+1
	l := &lease{standing: st, id: g.id, holder: to, inOrder: g.ordered, serial: to.received, seeks: group.seeks}
	if to.holding == 1 && to.session && !to.metered && !m.stormy && m.trimRound != m.round {
		l.alone = yes
	} else if to.holding == 1 || m.stormy {
		l.alone = maybe
	}
	st.blamed += max(g.attempt-1-st.attempts, 0)
	st.lease, st.lastHolder, st.attempts, st.counted = l, to, g.attempt, true
	st.settled, st.buried, st.crowded, st.reasons, st.rest = no, false, false, 0, extremes{}
	m.leases = append(m.leases, l)
	m.extend(l, to.length)
	return l
}

// checkTurn is for another open message of the line of one that is delivered.
func (m *model) checkTurn(st, other *standing, to *holder) {
	switch {
	case other.lease != nil:
		keyOrder.require(other.lease.holder == to && to.sequential && (other.offset < st.offset || m.stormy),
			"%v is given to %s while %s holds %v", st, to.name, other.lease.holder.name, other.entry)
	case other.offset > st.offset, m.stormy && to.sequential && other.lastHolder == to:
	default:
		keyOrder.require(!other.isOwed(), "%v is delivered before %v is settled", st, other.entry)
		m.settle(other) // it must have been dropped, then
	}
}

// checkPriority comes once all the deliveries of a round are in, given the lowest priority among them.
func (m *model) checkPriority(lowest *standing) {
	g := lowest.group
	if m.stormy || g.ordered || g.wasReordered || g.seekRound >= m.round-1 {
		return
	}
	for _, st := range g.all {
		isWaiting := st.round < m.round && st.counted && st.lastHolder == nil && st.isOwed() && m.isAtRest(st)
		priorities.require(!isWaiting || st.queue.number <= max(lowest.queue.number, redriveQueue), "%v is delivered while %v waits", lowest, st.entry)
	}
}

func (m *model) extend(l *lease, length time.Duration) {
	l.length, l.ends, l.wallEnds = length, m.now+length, m.wall+length
	m.change(l.standing)
}

func (m *model) change(st *standing) { m.unconfirmed = append(m.unconfirmed, st) }

func (st *standing) endLease() {
	if st.lease != nil {
		st.lease.holder.holding--
		st.lease = nil
	}
}

func (m *model) settle(st *standing) {
	if st.settled != yes {
		st.endLease()
		st.settled = yes
		m.change(st)
	}
}

func (m *model) ack(l *lease) {
	if l.seeks == l.group.seeks {
		m.settle(l.standing)
	}
}

func (st *standing) mayGiveUp(why cause, mayStick bool) {
	st.reasons, st.earlierReasons = st.reasons|why, st.earlierReasons|why
	st.mayStick = st.mayStick || mayStick && !st.group.deadLetterOrdered
}

func (g *group) isLastAttempt(attempt int) bool { return g.maxAttempts > 0 && attempt >= g.maxAttempts }

// fail is a release after a handler has failed. A negative delay asks for the group's back-off.
func (m *model) fail(l *lease, delay time.Duration) {
	st, g := l.standing, l.group
	m.putBack(l)
	st.attempts, st.failures, st.blamed, st.wasLost = st.attempts+1, st.failures+1, st.blamed+1, false
	if g.isLastAttempt(st.blamed) {
		st.mayGiveUp(failed, l.inOrder)
		st.givenUp = g.isLastAttempt(st.failures)
	}
	wait := extremes{delay, delay}
	if delay < 0 {
		wait = extremes{g.backoffAfter(st.failures), g.backoffAfter(st.blamed)}
	}
	st.rest, st.restEnds = extremes{m.now + wait.low, m.now + wait.high}, m.wall+wait.low
}

func (g *group) backoffAfter(failures int) time.Duration {
	return min(g.backoff<<min(failures-1, 16), g.maxBackoff)
}

// putBack is a release of a message that no handler saw.
func (m *model) putBack(l *lease) {
	l.endLease()
	l.attempts--
	m.change(l.standing)
}

func (m *model) reject(st *standing) {
	st.endLease()
	st.reasons, st.givenUp = 0, true
	st.mayGiveUp(rejected, false)
	m.change(st)
}

// retryAfresh is a release of a stuck message.
func (m *model) retryAfresh(st *standing) {
	st.givenUp, st.reasons, st.rest = false, 0, extremes{}
	st.attempts, st.failures, st.blamed, st.wasLost = 0, 0, 0, false
	m.change(st)
}

// loseLeases ends leases with no word from their holders.
func (m *model) loseLeases(which func(*lease) bool) {
	m.leases = slices.DeleteFunc(m.leases, func(l *lease) bool {
		if l.isLive() && which(l) {
			m.lose(l)
		}
		return !l.isLive()
	})
}

func (m *model) lose(l *lease) {
	st, g, isLatest := l.standing, l.group, l.serial == l.holder.received
	st.endLease()
	if l.alone != no && (isLatest || l.alone == maybe && m.stormy) {
		l.blame()
	}
	if l.alone == yes && isLatest && (g.isLastAttempt(st.failures+1) || st.wasLost && g.isLastAttempt(st.attempts)) {
		st.givenUp = true
		m.change(st)
	}
	st.wasLost = true
}

func (l *lease) blame() {
	if l.blamed++; l.group.isLastAttempt(l.attempts) {
		l.mayGiveUp(abandoned, l.inOrder)
	}
}

// unwatch hears that a group's consumers may be leased messages, and lose them, without being sent them.
func (g *group) unwatch() {
	for _, st := range g.all {
		if st.lease != nil {
			st.lease.alone = min(st.lease.alone, maybe)
		}
		if st.settled != yes && !st.givenUp {
			if st.counted = false; g.maxAttempts > 0 {
				st.mayGiveUp(abandoned, st.key != "" || g.ordered || g.wasReordered)
			}
		}
	}
}
