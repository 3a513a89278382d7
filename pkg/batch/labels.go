package batch

import (
	"iter"
	"math"
)

// labels gives what follows the controls.
func (e Encoded) labels() Encoded {
	for e.hasControls() {
		_, _, e = e.cut()
	}
	return e
}

// Tag gives the tag without copying it, or nil.
func (e Encoded) Tag() []byte {
	if kind, tag, _ := e.labels().cut(); kind == fieldTag {
		return tag
	}
	return nil
}

func (e Encoded) fields(wanted byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for kind, value, rest := e.labels().cut(); kind != 0 && kind <= wanted; kind, value, rest = rest.cut() {
			if kind == wanted && !yield(value) {
				return
			}
		}
	}
}

// OwnID gives the id that the producer set or, failing that, the deduplication id. It is nil if the id is the serial.
func (e Encoded) OwnID() []byte {
	for id := range e.fields(fieldID) {
		return id
	}
	controls, _ := e.Controls()
	return controls.DedupID
}

// Keys yields the keys without copying them.
func (e Encoded) Keys() iter.Seq[[]byte] { return e.fields(fieldKey) }

// ValueKind is the type of a property's value.
type ValueKind byte

// The kinds of Value.
const (
	Missing ValueKind = 0
	Text    ValueKind = fieldString
	Bytes   ValueKind = fieldBytes
	Bool    ValueKind = fieldBool
	Int     ValueKind = fieldInt
	Float   ValueKind = fieldFloat
)

// Value is a property's value as stored. Of its methods, only that of its kind may be called.
type Value struct {
	Kind ValueKind
	Data []byte
}

// Bool decodes a value of that kind.
func (v Value) Bool() bool { return v.Data[0] == 1 }

// Int decodes a value of that kind.
func (v Value) Int() int64 { return int64(le.Uint64(v.Data)) }

// Float decodes a value of that kind.
func (v Value) Float() float64 { return math.Float64frombits(le.Uint64(v.Data)) }

// Property finds a property of admitted attributes without copying it.
func (e Encoded) Property(name string) Value {
	for kind, label, rest := e.labels().cut(); kind != 0; kind, label, rest = rest.cut() {
		if kind == fieldName && string(label) == name {
			kind, data, _ := rest.cut()
			return Value{Kind: ValueKind(kind), Data: data}
		}
	}
	return Value{}
}

// TagHash gives the hash of message i's tag, from the directory alone.
func (c *Contents) TagHash(i int) uint32 {
	if c.flags == nil {
		return 0
	}
	return le.Uint32(c.tagHashes[i*tagHashSize:])
}

// HasAttributes reports whether any message may have attributes.
func (c *Contents) HasAttributes() bool { return c.flags != nil }
