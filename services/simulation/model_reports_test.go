package simulation

import "slices"

// What the server reports is checked only when the bucket has been well for a while, and all is durable.
// A report that the model allows also ends the model's doubt.

func checkCount(of, what string, count, least, most int) {
	counts.require(least <= count && count <= most, "%s has %s %d, not %d to %d", of, what, count, least, most)
}

type groupCounts struct{ lag, uncounted, leased, retrying, stuck int }

func (m *model) checkGroup(g *group, got groupCounts, stuck []*standing) {
	for _, st := range stuck {
		retries.require(st.settled != yes && st.mayStick && st.reasons&(failed|abandoned) != 0, "%v is stuck for no reason", st)
		st.settled, st.givenUp = no, true
	}
	open := g.count((*standing).isOpen)
	for _, st := range g.all {
		if st.isOpen() && !slices.Contains(stuck, st) {
			retries.require(!st.givenUp, "%v was given up, but is neither stuck nor dead-lettered", st)
			if m.now >= m.vagueUntil {
				st.reasons = 0
			}
		}
	}
	checkCount(g.name, "lag", got.lag, g.count((*standing).isOwed), open+got.uncounted)
	checkCount(g.name, "stuck", got.stuck, len(stuck), len(stuck))
	if m.now >= m.vagueUntil {
		leased := g.count(func(st *standing) bool { return st.lease != nil })
		checkCount(g.name, "leased", got.leased, leased, leased)
		checkCount(g.name, "retrying", got.retrying,
			g.count(func(st *standing) bool {
				return st.isOwed() && st.rest.low > m.now && !st.givenUp && st.blamed == st.failures
			}),
			g.count(func(st *standing) bool { return st.isOpen() && st.rest.high > m.now }))
	}
	if t := g.topic; t.dropOldest {
		waiting := got.lag - got.uncounted - got.leased - got.retrying - got.stuck
		lengthLimit.require(waiting <= t.maxLength, "%d wait for %s, over the limit of %d", waiting, g.name, t.maxLength)
	}
}

// checkLetters is given the indexes of those that are listed.
func (g *group) checkLetters(listed []int) {
	for i, l := range g.letters {
		hasTwin := slices.ContainsFunc(g.letters, func(other *letter) bool { return other != l && other.message == l.message })
		nothingLost.require(l.redriven == no || l.redriven == maybe && (hasTwin || slices.Contains(listed, i)),
			"%v was redriven to %s, but is not in the redrive queue", l.entry, g.name)
		if l.redriven = no; slices.Contains(listed, i) {
			settledIsFinal.require(l.disposed != yes, "the dead letter %v of %s is listed after it was purged or redriven", l.entry, g.name)
			l.disposed = no
		} else {
			nothingLost.require(l.disposed != no, "the dead letter %v of %s is not listed", l.entry, g.name)
			l.disposed = yes
		}
	}
}

func (m *model) checkTopic(t *topic, delayed, open int) {
	var waiting, undecided [yes + 1]int
	for _, sent := range t.coming {
		if sent.isDelayed() {
			waiting[sent.accepted]++
		}
	}
	for _, tx := range t.transactions {
		undecided[yes-tx.decided]++
	}
	// A recalled message is taken off twice from when it falls due until its recall does, and the clock may go back in between.
	least := waiting[yes]
	for _, sent := range t.withdrawn {
		if m.ever.high >= sent.due.low && m.wall <= sent.due.high+timerSlot {
			least--
		}
	}
	checkCount(t.name, "delayed", delayed, least, waiting[yes]+waiting[maybe])
	checkCount(t.name, "open transactions", open, undecided[yes], undecided[yes]+undecided[maybe])
}

// checkFate is given the name of a state of silt.v1.Fate.
func (m *model) checkFate(st *standing, fate string) {
	isKnown := m.now >= m.vagueUntil
	var allowed bool
	switch fate {
	case "WAITING":
		allowed = st.isOpen() && st.lease == nil && !st.givenUp && st.rest.low <= m.now
	case "LEASED":
		allowed = st.lease != nil || st.isOpen() && !isKnown
	case "RETRYING":
		allowed = st.isOpen() && st.lease == nil && (st.rest.high > m.now || !isKnown)
	case "STUCK":
		allowed = st.isOpen() && st.givenUp
	case "FILTERED":
		allowed = !st.matches()
	case "EXPIRED":
		allowed = st.aged && st.lease == nil
	case "DEAD_LETTERED":
		allowed = st.buried
	case "DROPPED":
		allowed = st.crowded && !st.isOwed()
	default:
		allowed = st.settled != no || !st.matches() || fate == "SETTLED" && !st.isOwed()
	}
	counts.require(allowed, "%v is said to be %s", st, fate)
	switch fate {
	case "FILTERED", "EXPIRED": // these may change with the filter or the clock
	case "WAITING", "LEASED", "RETRYING", "STUCK":
		st.settled, st.crowded = no, false
	default:
		m.settle(st)
	}
}

// checkLookUp is given what is found under a key: the messages in queues, and those that are not due yet.
func (t *topic) checkLookUp(key string, queued []*entry, waiting []*message) {
	var expected []*entry
	for _, q := range t.queues {
		for _, e := range q.byKey[key] {
			if e.offset >= q.start {
				expected = append(expected, e)
			}
		}
	}
	lookUps.require(slices.Equal(queued, expected), "%s finds %v instead of %v", key, queued, expected)
	for _, sent := range waiting {
		lookUps.require(sent.key == key && slices.Contains(t.coming, sent), "%s finds %v, which is not waiting", key, sent)
	}
	for _, sent := range t.coming {
		lookUps.require(sent.key != key || sent.accepted != yes || slices.Contains(waiting, sent), "%s does not find the delayed %v", key, sent)
	}
}
