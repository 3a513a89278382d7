package shard

import "cmp"

// waiting counts the unsettled messages that are not held: those known to be for the group, and those yet to be tested against its filter.
func (c *cursor) waiting() (counted, uncounted uint64) {
	counted = c.ready.messages
	tallied := c.next
	if f := c.sifting; f != nil {
		c.refreshLines()
		counted, tallied = counted+f.queued.messages+f.passed+f.tally, max(tallied, f.tallied)
	}
	uncounted = c.unread.messages + max(c.queue.durable.Offset, tallied) - tallied
	if !c.filters() {
		return counted + uncounted, 0
	}
	return counted, uncounted
}

func (c *cursor) forgetTally() {
	if c.sifting != nil {
		c.sifting.tallied, c.sifting.tally = 0, 0
	}
}

func (c *cursor) tallied() uint64 {
	if c.sifting == nil {
		return c.next
	}
	return max(c.next, c.sifting.tallied)
}

func (c *cursor) newCount() *Scan {
	if !c.filters() || c.tallied() >= c.queue.durable.Offset {
		return nil
	}
	return c.newScan(counting, c.tallied(), c.queue.durable.Offset)
}

// NextCount gives a scan that would make a group's lag more exact, if there is one. Bring it back to Counted.
// It notes in ends, by queue id, where each queue ended at the first call, and gives no scan from past there.
func (s *Shard) NextCount(groupID uint64, ends map[uint64]uint64) *Scan {
	g := s.groups[groupID]
	for i := 0; g != nil && i < len(g.cursors); i++ {
		scan := g.cursors[i].newCount()
		if scan == nil {
			continue
		}
		if ends[scan.Queue] = cmp.Or(ends[scan.Queue], scan.To); scan.From < ends[scan.Queue] {
			return scan
		}
	}
	return nil
}

// Counted takes back a scan from NextCount that has seen the messages below next.
func (s *Shard) Counted(scan *Scan, next uint64) {
	c := scan.cursor
	from := c.tallied()
	if scan.filter != c.group.filter || scan.From > from || next <= from {
		return
	}
	f := c.sift()
	for _, found := range scan.found {
		if found.offset >= from {
			f.tally++
		}
	}
	f.tallied = next
	s.stir(c.group)
}
