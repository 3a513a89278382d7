package client

import (
	"maps"
	"slices"
	"sync"

	"github.com/siltmq/silt/pkg/bufpool"
)

// shipment is the messages of one response, from their arrival until all are settled.
type shipment struct {
	owner      *inventory
	packed     []byte
	sources    []source
	deliveries []Delivery
	// waiting is the part of deliveries that the consumer has not taken.
	waiting []Delivery
	// waitingBytes is waiting's share of packed.
	waitingBytes int
	settled      []bool
	unsettled    int
}

var spareDeliveries = sync.Pool{New: func() any { return new([]Delivery) }}

// inventory is the messages that a subscription holds.
type inventory struct {
	reuseBuffers bool
	// held has the shipments with unsettled messages whose leases belong to the current stream.
	held map[*shipment]struct{}
	// buffer has those with waiting messages, in order of arrival.
	buffer                  []*shipment
	buffered, bufferedBytes int
}

// pack makes a shipment. It changes nothing in the inventory, so it needs no lock.
func (v *inventory) pack(packed []byte, sources []source, count int) *shipment {
	var spare []Delivery
	if v.reuseBuffers {
		spare = *spareDeliveries.Get().(*[]Delivery)
	}
	deliveries := deliveriesOf(spare, sources, count)
	s := &shipment{
		owner: v, packed: packed, sources: sources, deliveries: deliveries,
		waiting: deliveries, waitingBytes: len(packed), settled: make([]bool, count), unsettled: count,
	}
	for i := range sources {
		sources[i].shipment = s
	}
	return s
}

func (v *inventory) add(s *shipment) {
	v.held[s] = struct{}{}
	v.buffer = append(v.buffer, s)
	v.buffered += len(s.waiting)
	v.bufferedBytes += s.waitingBytes
}

// peek shows what take would hand out.
func (v *inventory) peek(limit int) []Delivery {
	waiting := v.buffer[0].waiting
	return waiting[:min(limit, len(waiting))]
}

// holds reports whether a message is unsettled, and under a lease of the current stream.
func (v *inventory) holds(d *Delivery) bool {
	if d.source == nil {
		return false
	}
	s := d.source.shipment
	_, held := v.held[s]
	return held && !s.settled[d.source.first+int(d.index)]
}

// take hands out up to limit messages from a buffer that has some.
func (v *inventory) take(limit int) []Delivery {
	s := v.buffer[0]
	count := min(limit, len(s.waiting))
	taken := s.waiting[:count:count]
	v.unbuffer(s, taken)
	if s.waiting = s.waiting[count:]; len(s.waiting) == 0 {
		popFront(&v.buffer)
	}
	return taken
}

// unbuffer accounts for messages that are about to leave s.waiting. The last ones carry the batches' overhead.
func (v *inventory) unbuffer(s *shipment, leaving []Delivery) {
	bytes := s.waitingBytes
	if len(leaving) < len(s.waiting) {
		bytes = 0
		for i := range leaving {
			bytes += len(leaving[i].Body)
		}
	}
	s.waitingBytes -= bytes
	v.bufferedBytes -= bytes
	v.buffered -= len(leaving)
}

// shed settles all but the first keep messages of the buffer into named.
func (v *inventory) shed(keep int, named *ranges) {
	for _, s := range v.buffer {
		kept := min(keep, len(s.waiting))
		keep -= kept
		excess := s.waiting[kept:]
		v.unbuffer(s, excess)
		s.waiting = s.waiting[:kept]
		v.settle(excess, named)
	}
	v.buffer = slices.DeleteFunc(v.buffer, func(s *shipment) bool { return len(s.waiting) == 0 })
}

// settle adds deliveries to named and counts them, leaving out those that are settled already or not its own.
func (v *inventory) settle(deliveries []Delivery, named *ranges) (settled int) {
	var finished []*shipment
	for len(deliveries) > 0 {
		from, index, count := deliveries[0].source, int(deliveries[0].index), leadingRun(deliveries)
		deliveries = deliveries[count:]
		if from == nil || from.shipment == nil || from.shipment.owner != v {
			continue
		}
		s := from.shipment
		fresh := s.nameUnsettled(from, index, count, named)
		for i := range count {
			s.settled[from.first+index+i] = true
		}
		settled += fresh
		if s.unsettled -= fresh; fresh > 0 && s.unsettled == 0 {
			finished = append(finished, s) // the rest of deliveries may be in its memory
		}
	}
	for _, s := range finished {
		v.finish(s)
	}
	return settled
}

// settleOne is settle for a message that take gave out, and that nobody else can settle.
func (v *inventory) settleOne(from *source, index int, named *ranges) {
	s := from.shipment
	named.add(from.span(index, 1))
	s.settled[from.first+index] = true
	if s.unsettled--; s.unsettled == 0 {
		v.finish(s)
	}
}

func (v *inventory) finish(s *shipment) {
	delete(v.held, s)
	if v.reuseBuffers {
		bufpool.Put(s.packed)
		spare := s.deliveries
		spareDeliveries.Put(&spare)
	}
}

// nameUnsettled adds to named, and counts, the unsettled among count messages of a batch from index on.
func (s *shipment) nameUnsettled(from *source, index, count int, named *ranges) (found int) {
	settled := s.settled[from.first:][:index+count]
	for index < len(settled) {
		length := slices.Index(settled[index:], true)
		if length < 0 {
			length = len(settled) - index
		}
		if length > 0 {
			named.add(from.span(index, length))
		}
		found += length
		index += length + 1
	}
	return found
}

// unsettled names every message held.
func (v *inventory) unsettled() (named ranges) {
	for s := range v.held {
		for i := range s.sources {
			s.nameUnsettled(&s.sources[i], 0, s.sources[i].count, &named)
		}
	}
	return named
}

// drop forgets the shipments whose leases have ids below a bound. What the consumer has taken can still be settled.
func (v *inventory) drop(below uint64) {
	// A seek comes before all the leases of a response, or after them all.
	void := func(s *shipment) bool { return s.sources[0].lease.GetRange().GetLeaseId() < below }
	maps.DeleteFunc(v.held, func(s *shipment, _ struct{}) bool { return void(s) })
	for _, s := range v.buffer {
		if void(s) {
			v.unbuffer(s, s.waiting)
		}
	}
	v.buffer = slices.DeleteFunc(v.buffer, void)
}
