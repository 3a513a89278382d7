package filter

import (
	"math"
	"strings"
)

// outcomes is a set of the ways that a comparison can come out.
type outcomes uint8

const (
	less outcomes = 1 << iota
	same
	greater
)

func (o outcomes) reversed() outcomes { return o&same | o&less<<2 | o&greater>>2 }

// equal is lopsided about NULL, as RocketMQ's is.
func equal(left, right value) truth {
	switch {
	case left.kind == kindText && right.kind == kindText:
		return truthOf(left.text == right.text)
	case left.kind == kindFailure || right.kind == kindFailure:
		return failed
	case right.kind == kindNull:
		return truthOf(left.kind == kindNull)
	case left.kind == kindNull:
		return unknown
	case left.kind == kindBool:
		return equalsBool(right, left)
	case right.kind == kindBool:
		return equalsBool(left, right)
	case left.hasText() && right.hasText() && left.isNumber() != right.isNumber():
		var buffer numberBuffer // only one side needs it
		return truthOf(left.asText(&buffer) == right.asText(&buffer))
	}
	return order(left, right, same)
}

func equalsBool(v, boolean value) truth {
	if v.hasText() {
		v = truthOf(strings.EqualFold(v.text, "true")).value()
	}
	return truthOf(v.kind == kindBool && v.bits == boolean.bits)
}

// order compares two operands as numbers. The left one is a text or a number.
func order(left, right value, wanted outcomes) truth {
	if right.kind == kindNull {
		return unknown
	}
	if left.kind == kindText {
		left = parseAs(right.kind, left.text)
	}
	if right.kind == kindText {
		right = parseAs(left.kind, right.text)
	}
	if !left.isNumber() || !right.isNumber() {
		return failed
	}
	return truthOf(compareNumbers(left, right)&wanted != 0)
}

// compareNumbers is exact. NaN equals itself and is above every other number, as in Java.
func compareNumbers(a, b value) outcomes {
	switch {
	case a.isFloat() && b.isFloat():
		return compare(a.float(), b.float())
	case a.isFloat():
		return compareMixed(b.int(), a.float()).reversed()
	case b.isFloat():
		return compareMixed(a.int(), b.float())
	}
	return compare(a.int(), b.int())
}

func compareMixed(i int64, f float64) outcomes {
	if rounded := compare(float64(i), f); rounded != same {
		return rounded
	}
	if f == 1<<63 {
		return less
	}
	return compare(i, int64(f))
}

func compare[T int64 | float64](a, b T) outcomes {
	switch {
	case a < b:
		return less
	case a > b:
		return greater
	case a == b, math.IsNaN(float64(a)) && math.IsNaN(float64(b)):
		return same
	case math.IsNaN(float64(a)):
		return greater
	}
	return less
}
