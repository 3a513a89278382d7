package shard

import (
	"cmp"
	"time"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/catalog"
	"github.com/siltmq/silt/services/internal/cluster"
)

// retries gives the group's first and longest back-off, and its limit on attempts, which is zero for none.
func (g *group) retries() (first, longest time.Duration, maxAttempts uint32) {
	switch {
	case g.entry == nil:
		return 0, 0, 0
	case g.isChecks():
		_, interval, maxChecks := catalog.Checks(g.topic.parent.entry)
		return interval, interval, maxChecks
	}
	return catalog.Retries(g.entry)
}

func (g *group) backoff(failures uint32) time.Duration {
	wait, longest, _ := g.retries()
	for ; failures > 1 && 0 < wait && wait < longest; failures-- {
		wait *= 2
	}
	return min(wait, longest)
}

func (g *group) isLastAttempt(attempt uint32) bool {
	_, _, maxAttempts := g.retries()
	return maxAttempts > 0 && attempt >= maxAttempts
}

// isOnTrial reports whether messages may be what keeps killing consumers, and have at most one attempt left.
func (g *group) isOnTrial(messages state) bool {
	return messages.lost && !g.isChecks() && g.isLastAttempt(messages.attempts+1)
}

// takeBackLost deals with messages whose lease has ended with no word from its holder. Any message
// that the holder had may have been the cause, so only one that it had alone can be given up for it.
// Putting messages back needs no record: a restart comes to the same result.
func (s *Shard) takeBackLost(c *cursor, r run) {
	g, h, was := c.group, r.state.hold, r.state
	alone := g.isChecks() || h.alone && (h.member == nil || h.member.lastLeaseID == h.leaseID)
	if h.member != nil {
		h.member.trust = 1
	}
	if alone && (g.isLastAttempt(was.attempts-was.excused) || was.lost && g.isLastAttempt(was.attempts)) {
		s.giveUp(c, r, siltv1.Cause_CAUSE_ABANDONED, "")
		return
	}
	if r.state.lost = true; !alone {
		r.state.excused++
	}
	s.put(c, r, terms{})
}

// giveUp deals with messages whose attempts have run out.
func (s *Shard) giveUp(c *cursor, r run, cause siltv1.Cause, text string) {
	stays := c.group.isChecks() || r.state.hold.ordered && !c.group.entry.GetDeadLetterOrdered()
	s.putAndLog(c, r, terms{cause: cause, error: text, doomed: !stays})
}

// Release gives back leased messages, or stuck ones that are named without a lease. It returns how many were neither.
func (s *Shard) Release(ranges []*siltv1.Range, retry cluster.Retry) (lost uint64, err error) {
	for _, r := range ranges {
		if g := s.groups[r.GetGroupId()]; retry.DeadLetter && g != nil && g.isChecks() {
			return 0, refusal.Invalid.Errorf("a half message cannot be dead-lettered; commit it or roll it back")
		}
	}
	return s.changeHeld(ranges, true, func(c *cursor, r run) { s.release(c, r, retry) })
}

func (s *Shard) release(c *cursor, r run, retry cluster.Retry) {
	h, delay := r.state.hold, retry.Delay
	switch failures := r.state.attempts - r.state.excused; {
	case retry.DeadLetter:
		s.putAndLog(c, r, terms{cause: siltv1.Cause_CAUSE_REJECTED, error: cmp.Or(retry.Error, h.error), doomed: true})
		return
	case h.isStuck():
		r.state = state{lost: true} // which marks it as redelivered
	case retry.Unseen:
		r.state.attempts--
	case c.group.isLastAttempt(failures):
		h.member.trustWith(r.count())
		s.giveUp(c, r, siltv1.Cause_CAUSE_FAILED, retry.Error)
		return
	default:
		h.member.trustWith(r.count())
		if r.state.lost = false; retry.Backoff {
			delay = c.group.backoff(failures)
		}
	}
	s.putAndLog(c, r, terms{length: int64(delay)})
}

// Extend restarts leases, with a new length unless that is zero. It returns how many messages were no longer under them.
func (s *Shard) Extend(ranges []*siltv1.Range, length time.Duration) (lost uint64, err error) {
	return s.changeHeld(ranges, false, func(c *cursor, r run) {
		extended := r.state.hold.terms
		extended.length = cmp.Or(int64(length), extended.length)
		s.putAndLog(c, r, extended)
	})
}

// checkTotal refuses ranges that name far more messages than a group can hold, as each may cost a look at every one.
func checkTotal(ranges []*siltv1.Range) error {
	var total uint64
	for _, r := range ranges {
		total += uint64(r.GetCount())
	}
	if total > 2*MaxUnacked {
		return refusal.TooLarge.Errorf("the ranges name %d messages, over the limit of %d in one request", total, 2*MaxUnacked)
	}
	return nil
}

func (s *Shard) changeHeld(ranges []*siltv1.Range, stuckToo bool, change func(*cursor, run)) (lost uint64, err error) {
	if err := checkTotal(ranges); err != nil {
		return 0, err
	}
	for _, r := range ranges {
		if _, err := s.cursorOf(r); err != nil {
			return 0, err
		}
	}
	for _, r := range ranges {
		c := s.cursor(r.GetGroupId(), r.GetQueue())
		lost += uint64(r.GetCount())
		for _, part := range s.cutHeld(nil, c, r.GetOffset(), endOf(r), func(held state) bool {
			return held.hold.leaseID == r.GetLeaseId() && (r.GetLeaseId() != 0 || stuckToo && held.hold.isStuck())
		}) {
			lost -= part.count()
			change(c, part)
		}
	}
	return lost, nil
}
