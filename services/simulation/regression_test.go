package simulation

import (
	"testing"
	"time"
)

// These are failures of seeds, cut down to the steps that mattered. A seed itself tells another story whenever the simulation changes.
func TestPastFailures(t *testing.T) {
	for name, story := range map[string]func(*world){
		"a check-back runs out while the server is down":         checkBackRunsOutWhileDown,
		"the filter changes while a line is closed":              filterChangesBehindClosedLine,
		"a group is made ordered while a line is closed":         orderChangesBehindClosedLine,
		"the maximum age cuts into what is behind a closed line": maxAgeCutsBehindClosedLine,
		"a batch is repeated while the clock is far behind":      batchRepeatedAfterSetback,
		"a message comes while its queue is being emptied":       messageComesDuringTrim,
	} {
		t.Run(name, func(t *testing.T) {
			w, broken := simulate(t, 1, func(w *world) {
				w.clockJumps = false
				story(w)
			})
			if broken != nil {
				t.Fatal(report(w.trace, broken))
			}
		})
	}
}

func (w *world) plainGroup(width int) *group {
	t := w.createTopic(topicSettings{retention: 30 * time.Second, maxAge: time.Hour, dedupWindow: time.Second, checkAfter: time.Second, maxChecks: 1}, width)
	return w.createGroup(t, groupSettings{maxAttempts: 1, backoff: time.Second, maxBackoff: time.Second}, everything, false)
}

// sendLike has a new producer send messages with the tag, the key and the health of a pattern.
func (w *world) sendLike(p producer, pattern message, count int) {
	w.renew(&p)
	w.act(func() {
		w.dispatch(&p, func(t *topic) (messages []*message) {
			for range count {
				m := w.newMessage(t)
				m.tag, m.key, m.poisonous = pattern.tag, pattern.key, pattern.poisonous
				messages = append(messages, m)
			}
			return messages
		})
	})
}

func checkBackRunsOutWhileDown(w *world) {
	t := w.plainGroup(1).topic
	w.sendLike(producer{topic: t, halves: true}, message{}, 1)
	w.sleep(t.checkAfter)
	checked, _ := w.pollCheckBacks(t)
	checkBacks.require(len(checked) == 1, "the transaction is not checked")
	w.moveClock(time.Minute)
	w.stopAndStart(true)
}

// closeLine leaves a key stuck, with more behind it than its line takes.
func (w *world) closeLine() *group {
	g := w.plainGroup(1)
	w.sendLike(producer{topic: g.topic}, message{tag: "A", key: "stuck", poisonous: true}, 1)
	w.drain(g)
	w.sendLike(producer{topic: g.topic}, message{tag: "A", key: "stuck"}, 20)
	w.sendLike(producer{topic: g.topic}, message{tag: "B", key: "stuck"}, 80)
	w.drain(g)
	return g
}

func filterChangesBehindClosedLine(w *world) {
	g := w.closeLine()
	w.updateGroup(g, func() { g.refilter(onlyA) })
	w.review()
}

func orderChangesBehindClosedLine(w *world) {
	g := w.closeLine()
	w.updateGroup(g, func() { g.ordered, g.wasReordered = true, true })
	w.sendLike(producer{topic: g.topic}, message{}, 5)
	w.drain(g)
}

func maxAgeCutsBehindClosedLine(w *world) {
	g := w.closeLine()
	w.moveClock(40 * time.Minute)
	w.sendLike(producer{topic: g.topic}, message{key: "other"}, 10)
	w.sendLike(producer{topic: g.topic}, message{key: "stuck"}, 1)
	w.giveCredit(w.join(g, true, false, longestHold), 1)
	w.settle()
	w.stopAndStart(true)
	w.moveClock(40 * time.Minute)
	w.sleep(time.Second)
	w.review()
	w.stopAndStart(true)
	w.review()
}

// A batch with a delay is split, and was timed by another clock than one that is stored whole.
func batchRepeatedAfterSetback(w *world) {
	p := &producer{topic: w.plainGroup(1).topic}
	w.renew(p)
	for _, delay := range []time.Duration{0, time.Minute} {
		w.act(func() {
			w.dispatch(p, func(t *topic) []*message {
				m := w.newMessage(t)
				m.delay = delay
				return []*message{m}
			})
		})
		w.moveClock(-time.Hour)
	}
	w.sendLike(producer{topic: p.topic}, message{}, 1)
	w.repeatLast(p)
}

// Retention waits for the bucket in the first queue, after it has decided to remove all of the second.
func messageComesDuringTrim(w *world) {
	g := w.plainGroup(2)
	first, second := producer{topic: g.topic}, producer{topic: g.topic, queue: 1}
	w.sendLike(first, message{}, 1)
	w.sendLike(second, message{}, 1)
	w.moveClock(20 * time.Second)
	w.sendLike(first, message{}, 1)
	w.drain(g)
	w.stopAndStart(true)
	w.breakBucket(hanging)
	w.moveClock(15 * time.Second)
	w.sleep(time.Second)
	w.sendLike(second, message{}, 1)
	w.drain(g)
	w.sleep(time.Second)
	w.requireEmptied()
}
