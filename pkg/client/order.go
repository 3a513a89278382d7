package client

import (
	"hash/maphash"
	"math"
	"slices"
)

// orderKey stands for messages that are delivered in order. It is a hash: two keys
// that share one hold each other up a little, but neither loses its order.
type orderKey uint64

var orderKeySeed = maphash.MakeSeed()

// ordering gives the message's key, if it is delivered in order.
func (d *Delivery) ordering() (key orderKey, ordered bool) {
	lease := d.lease()
	if lease.GetWholeQueue() {
		return orderKey(d.Queue), true
	}
	if !lease.GetOrdered() {
		return 0, false
	}
	own := d.controls().OrderKey
	return orderKey(maphash.Bytes(orderKeySeed, own) + uint64(d.Queue)), len(own) > 0
}

// fences keeps a sequential member from the messages that would overtake one that it has
// given back: the later ones of that key that were leased before the server knew. Oldest first.
type fences []fence

// fence is the ordered messages that went back together.
type fence struct {
	// serial is that of the last request that carried them.
	serial uint64
	// first has the lowest offset of each key.
	first map[orderKey]uint64
}

// unwritten is the serial of a fence whose messages are still to be written.
const unwritten = math.MaxUint64

func (f *fences) raise(d *Delivery) {
	key, ordered := d.ordering()
	if !ordered {
		return
	}
	if len(*f) == 0 || (*f)[len(*f)-1].serial != unwritten {
		*f = append(*f, fence{serial: unwritten, first: map[orderKey]uint64{}})
	}
	first := (*f)[len(*f)-1].first
	if offset, ok := first[key]; !ok || d.Offset < offset {
		first[key] = d.Offset
	}
}

func (f fences) written(serial uint64) {
	if len(f) > 0 && f[len(f)-1].serial == unwritten {
		f[len(f)-1].serial = serial
	}
}

// admit counts the leading deliveries that no fence stops. They must come in delivery
// order, since a fence goes with the first lease that the server made knowing of it.
func (f *fences) admit(deliveries []Delivery) int {
	for i := 0; i < len(deliveries) && len(*f) > 0; i++ {
		d := &deliveries[i]
		for len(*f) > 0 && (*f)[0].serial <= d.lease().GetAfterSerial() {
			(*f)[0] = fence{}
			*f = (*f)[1:]
		}
		if key, ordered := d.ordering(); ordered && f.stops(key, d.Offset) {
			return i
		}
	}
	return len(deliveries)
}

func (f fences) stops(key orderKey, offset uint64) bool {
	return slices.ContainsFunc(f, func(one fence) bool {
		first, ok := one.first[key]
		return ok && first < offset
	})
}

// turns has the keys that handlers are running, each with the messages that wait for it. The server
// sends such a message when it has taken back the running one, as it does when a stream breaks.
type turns map[orderKey][]*Delivery

// begin reports whether the message may run now. If not, end gives it out later.
func (t turns) begin(key orderKey, d *Delivery) bool {
	waiting, running := t[key]
	if running {
		waiting = append(waiting, d)
	}
	t[key] = waiting
	return !running
}

// end gives the message of the key that runs next, if one is waiting.
func (t turns) end(key orderKey) *Delivery {
	waiting := t[key]
	if len(waiting) == 0 {
		delete(t, key)
		return nil
	}
	t[key] = waiting[1:]
	return waiting[0]
}

// drop forgets and counts the waiting messages that the inventory no longer holds.
func (t turns) drop(v *inventory) (dropped int) {
	for key, waiting := range t {
		t[key] = slices.DeleteFunc(waiting, func(d *Delivery) bool { return !v.holds(d) })
		dropped += len(waiting) - len(t[key])
	}
	return dropped
}
