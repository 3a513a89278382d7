package filter

import (
	"math"
	"strconv"
	"unsafe"

	"github.com/siltmq/silt/pkg/batch"
)

// truth is SQL's three values, and a fourth that no operator recovers from.
type truth uint8

const (
	no truth = iota
	yes
	unknown
	failed // a text did not parse as the number that it was compared with
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) not() truth {
	if t > yes {
		return t
	}
	return truthOf(t == no)
}

func (t truth) value() value {
	switch t {
	case unknown:
		return value{}
	case failed:
		return value{kind: kindFailure}
	}
	return value{kind: kindBool, bits: uint64(t)}
}

type kind uint8

const (
	kindNull kind = iota
	kindFailure
	kindBool // a literal, or a condition's result
	kindText // a literal, the tag, or a property that is no number

	// A numeric literal's kind decides how a text beside it is parsed.
	kindInt32
	kindInt64
	kindFloat

	// A typed property is a number beside a number, and otherwise its text.
	kindIntProperty
	kindFloatProperty
)

// value is an operand. The zero value is NULL. At four words, the compiler keeps it in registers.
type value struct {
	kind kind
	bits uint64
	text string
}

// view lends bytes as a string, for the length of one Match.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

func integer(k kind, i int64) value { return value{kind: k, bits: uint64(i)} }
func float(f float64) value         { return value{kind: kindFloat, bits: math.Float64bits(f)} }

func (v value) int() int64     { return int64(v.bits) }
func (v value) float() float64 { return math.Float64frombits(v.bits) }
func (v value) isNumber() bool { return v.kind >= kindInt32 }
func (v value) isFloat() bool  { return v.kind == kindFloat || v.kind == kindFloatProperty }
func (v value) hasText() bool  { return v.kind == kindText || v.kind >= kindIntProperty }

func propertyValue(property batch.Value) value {
	switch property.Kind {
	case batch.Missing:
		return value{}
	case batch.Bool:
		return value{kind: kindText, text: strconv.FormatBool(property.Bool())}
	case batch.Int:
		return integer(kindIntProperty, property.Int())
	case batch.Float:
		return value{kind: kindFloatProperty, bits: math.Float64bits(property.Float())}
	}
	return value{kind: kindText, text: view(property.Data)}
}

// numberBuffer holds any number in plain decimal. The longest is a negative double with 324 decimals.
type numberBuffer [328]byte

// asText is for a value that hasText.
func (v value) asText(buffer *numberBuffer) string {
	switch f := v.float(); {
	case v.kind == kindText:
		return v.text
	case v.kind == kindIntProperty:
		return view(strconv.AppendInt(buffer[:0], v.int(), 10))
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	default:
		return view(strconv.AppendFloat(buffer[:0], f, 'f', -1, 64))
	}
}
