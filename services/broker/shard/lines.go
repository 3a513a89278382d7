package shard

import (
	"math"
	"slices"

	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

// shortLine is how many messages a line whose head is failing takes before it closes, and the least that a closed line fetches.
const shortLine = 16

// line is the unsettled messages of one ordering key. Only its head can be leased, or, to
// the sequential member that holds all before them, the next ones.
//
// A line that does not move is closed. The group then passes over the key's messages
// and remembers only where it started to, so that any number of them cost no memory
// and hold up no other key. When the line has room again, it goes back for them.
type line struct {
	// rank is the offset that it offers, while it offers one.
	rank
	key     uint64
	offsets []uint64
	// Of the offsets, out are held, and resting are those of them that are not leased. The others are queued.
	out, resting int
	// holder has leased the first out messages. It is nil once that may not be so.
	holder *Member
	// taking counts the messages of the lease that is being made.
	taking int

	closed bool
	// behind is where the messages that it has passed over begin, and passed how many there are.
	behind, passed uint64
	// miscounted says that the filter or the queue's start has changed since those were counted.
	miscounted bool

	// From floor on, no message of the key is settled, as far as the line has come.
	floor uint64

	// These are what it has added to the lineup's counts.
	open    int
	counted uint64
	touched bool
}

func (l *line) queued() int { return len(l.offsets) - l.out }

func (l *line) record() *clusterv1.ClosedKey {
	return &clusterv1.ClosedKey{KeyHash: l.key, Offset: l.behind, Count: l.passed, Miscounted: l.miscounted}
}

// lineup is a cursor's lines.
type lineup struct {
	lines  map[uint64]*line
	lineAt lineIndex
	// queued has the messages in lines that are not held, and open counts those of lines that are not closed.
	queued runs
	open   int
	// openFrom is about where those begin.
	openFrom uint64
	// floor is that of every line, for what was settled before it was examined.
	floor uint64
	// passed counts the messages behind closed lines.
	passed  uint64
	offers  pile[*line]
	touched []*line
	closed  []*line
	// mayCatchUp says that a closed line may have room.
	mayCatchUp bool
}

func (u *lineup) line(key uint64) *line {
	l := u.lines[key]
	if l == nil {
		if u.lines == nil {
			u.lines = map[uint64]*line{}
		}
		l = &line{key: key}
		u.lines[key] = l
	}
	return l
}

func (u *lineup) touch(l *line) {
	if !l.touched {
		l.touched, u.touched = true, append(u.touched, l)
	}
}

// join adds a message to the end of a line. The caller puts it in queued, unless it is held.
func (u *lineup) join(l *line, offset uint64, h *hold) {
	l.offsets = append(l.offsets, offset)
	u.lineAt.add(offset, l)
	if h != nil {
		l.count(h, 1)
	}
	u.touch(l)
}

func (l *line) count(h *hold, change int) {
	if l.out += change; h.leaseID == 0 {
		l.resting, l.holder = l.resting+change, nil
	}
}

func (u *lineup) close(l *line, behind uint64) {
	if l.behind = behind; !l.closed {
		l.closed, u.closed = true, append(u.closed, l)
	}
	u.touch(l)
}

// oldestOpen gives the oldest queued message of an open line, leaving out those that have come back since it last passed them.
func (u *lineup) oldestOpen() uint64 {
	for r := range u.queued.from(u.openFrom) {
		for u.openFrom = max(u.openFrom, r.first); u.openFrom < r.end; u.openFrom++ {
			if !u.lineAt.get(u.openFrom).closed {
				return u.openFrom
			}
		}
	}
	return u.openFrom
}

// sweepReopened takes the lines that are no longer closed off the list.
func (u *lineup) sweepReopened() {
	u.closed = slices.DeleteFunc(u.closed, func(l *line) bool { return !l.closed })
}

// closedFrom gives the oldest offset at which a closed line may have passed over a message.
func (c *cursor) closedFrom() uint64 {
	from := uint64(math.MaxUint64)
	for i := 0; c.sifting != nil && i < len(c.sifting.closed); i++ {
		from = min(from, c.sifting.closed[i].behind)
	}
	return from
}

func (c *cursor) hasLines() bool { return c.sifting != nil && c.sifting.lineAt.size > 0 }

// eachInLine visits those messages of a run that are in lines.
func (c *cursor) eachInLine(r run, visit func(*line, uint64)) {
	for offset := r.first; offset < min(r.end, c.examined) && c.hasLines(); offset++ {
		if l := c.sifting.lineAt.get(offset); l != nil {
			visit(l, offset)
			c.sifting.touch(l)
		}
	}
}

// countHeld tells the lines of a run that it has come under its hold, or left it.
func (c *cursor) countHeld(r run, change int) {
	c.eachInLine(r, func(l *line, _ uint64) { l.count(r.state.hold, change) })
}

// leaveLines takes settled messages out of their lines.
func (c *cursor) leaveLines(r run) {
	c.eachInLine(r, func(l *line, offset uint64) {
		c.sifting.lineAt.remove(offset)
		l.floor = max(l.floor, offset+1)
		if i, _ := slices.BinarySearch(l.offsets, offset); i == 0 {
			l.offsets = l.offsets[1:]
		} else {
			l.offsets = slices.Delete(l.offsets, i, i+1)
		}
	})
}

// putBack files messages that are no longer held.
func (c *cursor) putBack(r run) {
	if r.end > c.examined {
		c.unread.add(r.within(c.examined, r.end))
	}
	if r.first >= c.examined {
		return
	}
	r.end = min(r.end, c.examined)
	var inLines []run
	c.eachInLine(r, func(l *line, offset uint64) {
		l.holder, inLines = nil, extend(inLines, r.within(offset, offset+1))
	})
	for _, queued := range inLines {
		if r.first < queued.first {
			c.ready.add(r.within(0, queued.first))
		}
		c.sifting.queued.add(queued)
		r.first = queued.end
	}
	if r.count() > 0 {
		c.ready.add(r)
	}
}

// pipelines reports whether a member may be given more of a key while it holds some. Among
// several members it may not, or the first would keep every busy key to itself.
func (c *cursor) pipelines(m *Member) bool {
	return m != nil && m.Sequential && (c.wholeQueue || c.group.members.len() == 1)
}

// refreshLines brings the offers up to date with the lines that have changed.
func (c *cursor) refreshLines() {
	f := c.sifting
	if f == nil {
		return
	}
	for _, l := range f.touched {
		l.touched, l.taking = false, 0
		f.open, f.passed = f.open-l.open, f.passed-l.counted
		if l.open, l.counted = l.queued(), l.passed; l.closed {
			l.open, f.mayCatchUp = 0, f.mayCatchUp || c.wantsCatchUp(l)
		}
		f.open, f.passed = f.open+l.open, f.passed+l.counted
		if l.queued() > 0 && (l.out == 0 || c.pipelines(l.holder)) && (l.closed || !c.awaitsOrder()) {
			f.offers.set(l, int64(l.offsets[l.out]))
		} else if f.offers.remove(l); len(l.offsets) == 0 && !l.closed {
			delete(f.lines, l.key)
		}
	}
	clear(f.touched)
	f.touched = f.touched[:0]
}

// offered counts at least the messages that the lines could give now.
func (c *cursor) offered() uint64 {
	if c.sifting == nil || len(c.sifting.offers) == 0 {
		return 0
	}
	if m := c.group.members.first(); m != nil && (c.wholeQueue || c.pipelines(m)) {
		return c.sifting.queued.messages()
	}
	return uint64(len(c.sifting.offers))
}

// offerTo gives the oldest message that a line can give to a member.
func (c *cursor) offerTo(m *Member) (offset uint64, offered bool) {
	for f := c.sifting; f != nil && len(f.offers) > 0; {
		l := f.offers.top()
		if l.out == 0 || c.pipelines(l.holder) {
			return uint64(l.at), l.out == 0 || l.holder == m
		}
		f.offers.remove(l) // its holder has had company since
	}
	return 0, false
}

// takeInOrder takes consecutive messages from one that is offered, for as long as each is the next of its line.
func (c *cursor) takeInOrder(m *Member, first, most uint64) run {
	f, pipelines := c.sifting, c.pipelines(m)
	taken, _ := f.queued.at(first)
	limit := min(taken.end, c.leaseEnd(first, m.allowance(taken.state, most)))
	for taken.first, taken.end = first, first; taken.end < limit; taken.end++ {
		l := f.lineAt.get(taken.end)
		ahead := l.out + l.taking
		if ahead > 0 && (!pipelines || l.holder != m) || l.offsets[ahead] != taken.end {
			break
		}
		l.holder = m
		l.taking++
	}
	var room [1]run
	f.queued.cut(room[:0], taken.first, taken.end, nil)
	return taken
}
