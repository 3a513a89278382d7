package filter

import (
	"strings"

	"github.com/siltmq/silt/pkg/refusal"
)

// stop keeps the first error and drops the rest of the text.
func (p *parser) stop(kind refusal.Kind, at int, format string, args ...any) {
	if p.err == nil {
		p.err = p.refuse(kind, at, format, args...)
		p.tokens = []token{{kind: tokenEnd}}
	}
}

func (p *parser) fail(at int, format string, args ...any) {
	p.stop(refusal.Invalid, at, format, args...)
}

// expected fails at the next token.
func (p *parser) expected(what, advice string) {
	switch t := p.peek(); t.kind {
	case tokenMistake:
		p.fail(t.at, "%s", t.text)
	case tokenEnd:
		p.fail(t.at, "expected %s, found the end", what)
	default:
		p.fail(t.at, "expected %s, found %s%s", what, quote(t.text, longestEchoed), advice)
	}
}

// expectedOperator is expected for the place after an operand, where the operators of other dialects turn up.
func (p *parser) expectedOperator(what string) {
	advice := ""
	switch t := p.peek(); {
	case t.kind == tokenName && strings.EqualFold(t.text, "LIKE"):
		advice = "; LIKE is not supported: use CONTAINS, STARTSWITH or ENDSWITH"
	case t.is("+"):
		advice = "; " + noArithmetic
	case t.is("-"):
		advice = "; " + noArithmetic + ", and " + nameRule
	case t.is("("):
		advice = "; functions are not supported"
	}
	p.expected(what, advice)
}

func (p *parser) requireCondition(n *node) *node {
	if !n.isCondition() && !n.isName() {
		// What cuts a condition short, as in `1 + a > 3`, is the better thing to name.
		if t := p.peek(); t.kind != tokenEnd && !t.is("AND") && !t.is("OR") && !t.is(")") && !p.atComparison() {
			p.expectedOperator("a comparison")
		}
		p.fail(n.at, "expected a condition, found only a value; compare it with something")
	}
	return n
}

func (p *parser) atComparison() bool {
	t := p.peek()
	return t.kind == tokenSyntax && (t.text == "=" || t.text == "<>" || orderings[t.text] != 0)
}

func (p *parser) requireOrdered(n *node) *node {
	const rule = "<, <=, >, >= and BETWEEN compare numbers"
	switch {
	case n.isLiteral(kindText):
		p.fail(n.at, "%s, not strings; write a number without quotes", rule)
	case n.isLiteral(kindNull):
		p.fail(n.at, "%s, not NULL; use IS NULL or IS NOT NULL", rule)
	case n.isCondition():
		p.fail(n.at, "%s, not conditions or booleans%s", rule, n.notAdvice())
	}
	return n
}

func (p *parser) requireEquatable(left, right *node) {
	for _, side := range []*node{left, right} {
		if side.isLiteral(kindNull) {
			p.fail(side.at, "NULL cannot be compared; use IS NULL or IS NOT NULL")
		}
	}
	if left.isLiteral(kindBool) && right.op == opLiteral && right.literal.kind != kindBool {
		p.fail(right.at, "TRUE and FALSE cannot be compared with a number or a string")
	}
}

// notAdvice explains why `NOT a > 3` is refused.
func (n *node) notAdvice() string {
	if n.bareNot {
		return "; NOT binds tighter than a comparison, so write NOT (...)"
	}
	return ""
}
