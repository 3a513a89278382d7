package filter

import (
	"math"
	"strconv"
	"strings"

	"github.com/siltmq/silt/pkg/refusal"
)

// statement is a parsed SQL condition. The zero value passes everything.
type statement struct {
	root      *node
	text      string
	canonical string // the tokens alone
}

// parser descends this grammar:
//
//	or       = and { OR and }
//	and      = equality { AND equality }
//	equality = relation { (= | <>) relation | IS [NOT] NULL }
//	relation = unary { (< | <= | > | >=) unary | [NOT] BETWEEN unary AND unary
//	                 | [NOT] IN ( string {, string} ) | [NOT] (CONTAINS | STARTSWITH | ENDSWITH) string }
//	unary    = (+ | - | NOT) unary | literal | name | ( or )
//
// The first error stays in err. From then on the parser sees only the end of the text, and so unwinds.
type parser struct {
	source
	tokens       []token
	depth        int
	readsMessage bool
	err          error
}

func parseSQL(text string) (statement, error) {
	s, err := newSource("SQL", text)
	if err != nil || trimSpace(s.text) == "" {
		return statement{}, err
	}
	tokens := tokenize(s.text)
	p := parser{source: s, tokens: tokens}
	root := p.or()
	if p.peek().kind != tokenEnd {
		p.expectedOperator("AND, OR or the end")
	}
	p.requireCondition(root)
	if p.err != nil || !p.readsMessage && root.test(nil) == yes {
		return statement{}, p.err
	}
	var canonical strings.Builder
	for _, t := range tokens {
		canonical.WriteString(t.text)
		canonical.WriteByte(' ')
	}
	return statement{root, trimSpace(s.text), canonical.String()}, nil
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) next() token {
	t := p.peek()
	if len(p.tokens) > 1 {
		p.tokens = p.tokens[1:]
	}
	return t
}

func (p *parser) accept(syntax string) bool {
	found := p.peek().is(syntax)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expect(syntax, description string) {
	if !p.accept(syntax) {
		p.expectedOperator(description)
	}
}

// deepen counts one more level. Its caller restores the depth.
func (p *parser) deepen(at int) {
	if p.depth++; p.depth > MaxDepth {
		p.stop(refusal.TooLarge, at, "nesting is over the limit of %d levels", MaxDepth)
	}
}

func (p *parser) or() *node  { return p.joined("OR", opOr, p.and) }
func (p *parser) and() *node { return p.joined("AND", opAnd, p.equality) }

// joined makes one flat node of a chain, so that its length costs no depth.
func (p *parser) joined(keyword string, op operator, term func() *node) *node {
	first := term()
	if !p.peek().is(keyword) {
		return first
	}
	p.requireCondition(first)
	chain := apply(op, first)
	for p.accept(keyword) {
		chain.args = append(chain.args, p.requireCondition(term()))
	}
	return chain
}

// chained applies suffix for as long as it finds an operator. Each after the first nests one level deeper.
func (p *parser) chained(left *node, suffix func(*node) *node) *node {
	defer func(depth int) { p.depth = depth }(p.depth)
	for first := true; ; first = false {
		at := p.peek().at
		applied := suffix(left)
		if applied == nil {
			return left
		}
		if left = applied; !first {
			p.deepen(at)
		}
	}
}

func (p *parser) equality() *node { return p.chained(p.relation(), p.equalitySuffix) }
func (p *parser) relation() *node { return p.chained(p.unary(), p.relationSuffix) }

func (p *parser) equalitySuffix(left *node) *node {
	switch {
	case p.peek().is("="), p.peek().is("<>"):
		negated := p.next().is("<>")
		right := p.relation()
		p.requireEquatable(left, right)
		return negateIf(negated, apply(opEqual, left, right))
	case p.accept("IS"):
		negated := p.accept("NOT")
		p.expect("NULL", "NULL or NOT NULL after IS")
		return negateIf(negated, apply(opEqual, left, &node{op: opLiteral}))
	}
	return nil
}

var (
	orderings = map[string]outcomes{"<": less, "<=": less | same, ">": greater, ">=": greater | same}
	searches  = map[string]operator{"CONTAINS": opContains, "STARTSWITH": opStartsWith, "ENDSWITH": opEndsWith}
)

func (p *parser) relationSuffix(left *node) *node {
	if t := p.peek(); t.kind == tokenSyntax && orderings[t.text] != 0 {
		p.next()
		n := apply(opOrder, p.requireOrdered(left), p.requireOrdered(p.unary()))
		n.wanted = orderings[t.text]
		return n
	}
	negated := p.accept("NOT")
	switch t := p.peek(); {
	case p.accept("BETWEEN"):
		return negateIf(negated, p.between(left))
	case p.accept("IN"):
		return negateIf(negated, p.in(left))
	case t.kind == tokenSyntax && searches[t.text] != 0:
		p.next()
		n := apply(searches[t.text], left)
		n.pattern, n.negated = p.stringAfter(t.text), negated
		return n
	case negated:
		p.expectedOperator("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH after NOT")
	}
	return nil
}

func (p *parser) between(subject *node) *node {
	p.requireOrdered(subject)
	low := p.requireOrdered(p.unary())
	p.expect("AND", "the AND of BETWEEN")
	high := p.requireOrdered(p.unary())
	if low.literal.isNumber() && high.literal.isNumber() && compareNumbers(low.literal, high.literal) == greater {
		p.fail(low.at, "the bounds of BETWEEN are reversed; put the smaller first")
	}
	return apply(opBetween, subject, low, high)
}

func (p *parser) in(subject *node) *node {
	if !subject.isName() {
		p.fail(subject.at, "IN needs a property name or TAGS on its left%s", subject.notAdvice())
	}
	n := apply(opIn, subject)
	n.list = set{}
	p.expect("(", "( after IN")
	for length, more := 1, true; more; length, more = length+1, p.accept(",") {
		if length > MaxListLength {
			p.stop(refusal.TooLarge, p.peek().at, "IN list is over the limit of %d strings", MaxListLength)
		}
		n.list[p.stringAfter("IN")] = struct{}{}
	}
	p.expect(")", "a comma or ) in the IN list")
	return n
}

func (p *parser) stringAfter(keyword string) string {
	if p.peek().kind != tokenString {
		p.expected("a string in single quotes for "+keyword, "")
		return ""
	}
	return p.next().unquoted()
}

func (p *parser) unary() *node {
	t := p.peek()
	if !t.is("+") && !t.is("-") && !t.is("NOT") && !t.is("(") {
		return p.atom()
	}
	p.next()
	p.deepen(t.at)
	var n *node
	switch t.text {
	case "+":
		n = p.unary()
	case "-":
		n = p.minus()
	case "NOT":
		n = apply(opNot, p.requireCondition(p.unary()))
		n.bareNot = true
	default:
		n = p.or()
		n.bareNot = false
		p.expect(")", "a closing )")
	}
	p.depth--
	n.at = t.at
	return n
}

func (p *parser) minus() *node {
	// The least integer has no positive twin to negate.
	if p.peek().kind == tokenNumber && strings.TrimSuffix(p.peek().text, "L") == "9223372036854775808" {
		p.next()
		return &node{op: opLiteral, literal: integer(kindInt64, math.MinInt64)}
	}
	n := p.unary()
	switch v := n.literal; {
	case !v.isNumber():
		return apply(opMinus, n)
	case v.kind == kindFloat:
		n.literal = float(-v.float())
	case v.int() == math.MinInt64:
		p.fail(n.at, "the negative of this integer does not fit in 64 bits")
	default:
		n.literal = integer(v.kind, -v.int())
	}
	return n
}

func (p *parser) atom() *node {
	t := p.peek()
	n := &node{op: opLiteral, at: t.at}
	switch {
	case t.kind == tokenName:
		n.op, n.name, p.readsMessage = opProperty, t.text, true
		if t.text == "TAGS" {
			n.op = opTag
		}
	case t.kind == tokenString:
		n.literal = value{kind: kindText, text: t.unquoted()}
	case t.kind == tokenNumber:
		n.literal = p.number(t)
	case t.is("TRUE"), t.is("FALSE"):
		n.literal = truthOf(t.is("TRUE")).value()
	case !t.is("NULL"):
		p.expected("a name or a value", "")
	}
	p.next()
	return n
}

func (p *parser) number(t token) value {
	if strings.ContainsAny(t.text, ".E") {
		f, err := strconv.ParseFloat(t.text, 64)
		if err != nil {
			p.fail(t.at, "%s is too large for a double", quote(t.text, longestEchoed))
		}
		return float(f)
	}
	i, err := strconv.ParseInt(strings.TrimSuffix(t.text, "L"), 10, 64)
	if err != nil {
		p.fail(t.at, "%s does not fit in 64 bits; add .0 to make it a double", quote(t.text, longestEchoed))
	}
	if i > math.MaxInt32 {
		return integer(kindInt64, i)
	}
	return integer(kindInt32, i)
}
