package filter

import (
	"strings"

	"github.com/siltmq/silt/pkg/batch"
)

type operator uint8

const (
	opLiteral operator = iota
	opProperty
	opTag
	opMinus // of anything but a numeric literal

	// From here on, an operator makes a condition.
	opNot
	opAnd
	opOr
	opEqual // also IS NULL, with a NULL literal
	opOrder
	opBetween
	opIn
	opContains
	opStartsWith
	opEndsWith
)

// node is an expression. Evaluation visits each node at most once.
type node struct {
	op      operator
	wanted  outcomes // of opOrder
	negated bool     // of a search, whose NOT form is not its opposite
	args    []*node
	name    string
	literal value // NULL unless op is opLiteral
	pattern string
	list    set

	// For errors.
	at      int
	bareNot bool // a prefix NOT, with no parentheses around it
}

func apply(op operator, args ...*node) *node { return &node{op: op, args: args, at: args[0].at} }

func negateIf(negated bool, n *node) *node {
	if negated {
		return apply(opNot, n)
	}
	return n
}

func (n *node) isLiteral(k kind) bool { return n.op == opLiteral && n.literal.kind == k }
func (n *node) isName() bool          { return n.op == opProperty || n.op == opTag }
func (n *node) isCondition() bool {
	return n.op >= opNot || n.isLiteral(kindBool) || n.isLiteral(kindNull)
}

// test evaluates n as a condition.
func (n *node) test(attributes batch.Encoded) truth {
	switch n.op {
	case opNot:
		return n.args[0].test(attributes).not()
	case opAnd:
		return n.testChain(attributes, no)
	case opOr:
		return n.testChain(attributes, yes)
	case opEqual:
		return equal(n.args[0].evaluate(attributes), n.args[1].evaluate(attributes))
	case opOrder:
		return n.args[1].bound(attributes, n.args[0].evaluate(attributes), n.wanted)
	case opBetween:
		return n.testBetween(attributes)
	case opIn:
		return n.testIn(n.args[0].evaluate(attributes))
	case opContains, opStartsWith, opEndsWith:
		return n.testSearch(attributes)
	}
	// A bare name is never TRUE, whatever the property holds.
	v := n.evaluate(attributes)
	if v.kind == kindNull {
		return unknown
	}
	return truthOf(v.kind == kindBool && v.bits == 1)
}

// evaluate evaluates n as an operand.
func (n *node) evaluate(attributes batch.Encoded) value {
	switch n.op {
	case opLiteral:
		return n.literal
	case opProperty:
		return propertyValue(attributes.Property(n.name))
	case opTag:
		if tag := attributes.Tag(); tag != nil {
			return value{kind: kindText, text: view(tag)}
		}
		return value{}
	case opMinus:
		if v := n.args[0].evaluate(attributes); v.kind == kindFailure {
			return v
		}
		return value{}
	}
	return n.test(attributes).value()
}

// testChain goes from left to right until a term decides. The order shows, since a failure that is never reached does no harm.
func (n *node) testChain(attributes batch.Encoded, deciding truth) truth {
	result := deciding.not()
	for _, term := range n.args {
		switch t := term.test(attributes); t {
		case deciding, failed:
			return t
		case unknown:
			result = unknown
		}
	}
	return result
}

// bound orders subject against n, which is not evaluated if subject settles the matter.
func (n *node) bound(attributes batch.Encoded, subject value, wanted outcomes) truth {
	switch subject.kind {
	case kindNull:
		return unknown
	case kindFailure:
		return failed
	}
	return order(subject, n.evaluate(attributes), wanted)
}

func (n *node) testBetween(attributes batch.Encoded) truth {
	subject := n.args[0].evaluate(attributes)
	low := n.args[1].bound(attributes, subject, greater|same)
	if low == no || low == failed {
		return low
	}
	if high := n.args[2].bound(attributes, subject, less|same); high != yes {
		return high
	}
	return low
}

func (n *node) testIn(subject value) truth {
	switch subject.kind {
	case kindNull:
		return unknown
	case kindText:
		return truthOf(n.list.has(subject.text))
	}
	var buffer numberBuffer
	return truthOf(n.list.has(subject.asText(&buffer)))
}

func (n *node) testSearch(attributes batch.Encoded) truth {
	if len(n.pattern) == 0 {
		return no
	}
	switch subject := n.args[0].evaluate(attributes); subject.kind {
	case kindFailure:
		return failed
	case kindText:
		return n.search(subject.text)
	case kindIntProperty, kindFloatProperty:
		var buffer numberBuffer
		return n.search(subject.asText(&buffer))
	}
	return no
}

func (n *node) search(text string) truth {
	var found bool
	switch n.op {
	case opStartsWith:
		found = strings.HasPrefix(text, n.pattern)
	case opEndsWith:
		found = strings.HasSuffix(text, n.pattern)
	default:
		found = strings.Contains(text, n.pattern)
	}
	return truthOf(found != n.negated)
}
