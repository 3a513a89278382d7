package batch

import (
	"bytes"
	"hash/crc64"
	"time"

	"github.com/siltmq/silt/pkg/refusal"
)

// Controls are the attributes that steer delivery. Its slices are parts of the encoded attributes.
type Controls struct {
	OrderKey, DedupID []byte
	Delay, TTL        time.Duration
	// Due is in Unix nanoseconds.
	Due      int64
	Priority uint8

	// Only the server sets the rest.

	// Serial is kept by a message that has left the batch that it was sent in.
	Serial []byte
	// Audience is the id of the one group that a redriven message is for.
	Audience uint64
	// Death is a silt.v1.DeadLetter.
	Death []byte
}

const (
	fieldOrderKey = iota + 16
	fieldDedupID
	fieldDelay    // 8 bytes
	fieldDue      // 8 bytes
	fieldTTL      // 8 bytes
	fieldPriority // 1 byte
	fieldSerial   // 16 bytes
	fieldAudience // 8 bytes
	fieldDeath
)

var ecma = crc64.MakeTable(crc64.ECMA)

// KeyHash identifies an ordering key, a deduplication id or a label. It is part of the stored formats.
func KeyHash(key []byte) uint64 { return crc64.Checksum(key, ecma) }

// PickQueue gives the queue, of a topic's first keyQueues, that the ordering key or else the deduplication id picks, if there is either.
func (c *Controls) PickQueue(keyQueues uint32) (queue uint32, picked bool) {
	key := c.OrderKey
	if len(key) == 0 {
		key = c.DedupID
	}
	if len(key) == 0 || keyQueues <= 1 {
		return 0, len(key) > 0
	}
	return uint32(KeyHash(key) % uint64(keyQueues)), true
}

// IsDelayed reports whether the message was sent with a delay or a due time.
func (c *Controls) IsDelayed() bool { return c.Delay != 0 || c.Due != 0 }

// DueAt gives when a delayed message that was accepted at a time is due.
func (c *Controls) DueAt(accepted int64) int64 { return max(c.Due, accepted+int64(c.Delay)) }

// HasControls reports whether any message has controls.
func (b Batch) HasControls() bool {
	contents := b.Contents()
	for i, flags := range contents.flags {
		if flags != 0 {
			if _, attributes := contents.At(i); attributes.hasControls() {
				return true
			}
		}
	}
	return false
}

func (e Encoded) hasControls() bool { return len(e) > 0 && e[0] >= fieldOrderKey }

// Controls splits the attributes into the controls and the rest.
func (e Encoded) Controls() (c Controls, labels Encoded) {
	for e.hasControls() {
		kind, value, rest := e.cut()
		if !c.set(kind, value) {
			break
		}
		e = rest
	}
	return c, e
}

func (c *Controls) set(kind byte, value []byte) (known bool) {
	switch {
	case kind == fieldOrderKey:
		c.OrderKey = value
	case kind == fieldDedupID:
		c.DedupID = value
	case kind == fieldDelay && len(value) == 8:
		c.Delay = time.Duration(le.Uint64(value))
	case kind == fieldDue && len(value) == 8:
		c.Due = int64(le.Uint64(value))
	case kind == fieldTTL && len(value) == 8:
		c.TTL = time.Duration(le.Uint64(value))
	case kind == fieldPriority && len(value) == 1:
		c.Priority = value[0]
	case kind == fieldSerial && len(value) == len(Serial{}):
		c.Serial = value
	case kind == fieldAudience && len(value) == 8:
		c.Audience = le.Uint64(value)
	case kind == fieldDeath:
		c.Death = value
	default:
		return false
	}
	return true
}

// Append encodes the controls that are set.
func (c *Controls) Append(dst Encoded) Encoded {
	dst = appendIfSet(dst, fieldOrderKey, c.OrderKey)
	dst = appendIfSet(dst, fieldDedupID, c.DedupID)
	dst = appendNumber(dst, fieldDelay, uint64(c.Delay))
	dst = appendNumber(dst, fieldDue, uint64(c.Due))
	dst = appendNumber(dst, fieldTTL, uint64(c.TTL))
	if c.Priority > 0 {
		dst = append(dst, fieldPriority, 1, c.Priority)
	}
	dst = appendIfSet(dst, fieldSerial, c.Serial)
	dst = appendNumber(dst, fieldAudience, c.Audience)
	return appendIfSet(dst, fieldDeath, c.Death)
}

func appendIfSet(dst Encoded, kind byte, value []byte) Encoded {
	if len(value) == 0 {
		return dst
	}
	return appendField(dst, kind, value)
}

func appendNumber(dst Encoded, kind byte, value uint64) Encoded {
	if value == 0 {
		return dst
	}
	return le.AppendUint64(append(dst, kind, 8), value)
}

func (a *Attributes) appendControls(dst Encoded) (Encoded, error) {
	if a.Priority < 0 || a.Priority > MaxPriority {
		return nil, refusal.Invalid.Errorf("priority %d is outside the limits of 0 to %d", a.Priority, MaxPriority)
	}
	c := Controls{OrderKey: []byte(a.OrderKey), DedupID: []byte(a.DedupID), Delay: a.Delay, TTL: a.TTL, Priority: uint8(a.Priority)}
	if !a.Due.IsZero() {
		// Sub saturates, where UnixNano is undefined for times that far off.
		c.Due = max(int64(a.Due.Sub(time.Unix(0, 0))), 1)
	}
	return c.Append(dst), nil
}

// attributes gives a message the id that its controls imply. One of its own replaces that.
func (c *Controls) attributes() Attributes {
	a := Attributes{
		OrderKey: string(c.OrderKey), DedupID: string(c.DedupID), Delay: c.Delay, TTL: c.TTL,
		Priority: int(c.Priority), Death: bytes.Clone(c.Death),
	}
	if a.ID = a.DedupID; a.ID == "" && c.Serial != nil {
		a.ID = Serial(c.Serial).String()
	}
	if c.Due != 0 {
		a.Due = time.Unix(0, c.Due)
	}
	return a
}

// checkControls checks the controls that a producer set, and returns what follows them.
func (e Encoded) checkControls() (labels Encoded, err error) {
	var c Controls
	for previous := byte(0); e.hasControls(); {
		kind, value, rest := e.cut()
		if kind <= previous || kind > fieldPriority || !c.set(kind, value) {
			return nil, errMalformed
		}
		if kind <= fieldDedupID {
			if err := checkLabel([]string{"message's ordering key", "deduplication id"}[kind-fieldOrderKey], value); err != nil {
				return nil, err
			}
		}
		e, previous = rest, kind
	}
	switch {
	case c.Delay < 0 || c.Delay > MaxDelay:
		return nil, refusal.Invalid.Errorf("delay of %s is outside the limits of 0 to 366 days", c.Delay)
	case c.TTL < 0 || c.TTL > MaxTTL:
		return nil, refusal.Invalid.Errorf("ttl of %s is outside the limits of 0 to 10 years", c.TTL)
	case c.Delay != 0 && c.Due != 0:
		return nil, refusal.Invalid.Errorf("the message has both a delay and a due time; give one")
	case c.Priority > 0 && len(c.OrderKey) > 0:
		return nil, refusal.Invalid.Errorf("the message has both a priority, which overtakes, and an ordering key, which forbids that; give one")
	}
	return e, nil
}
