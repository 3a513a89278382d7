package filter_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A term is some SQL with a naive evaluator for it. That gives nil for NULL, a bool, a string, an int32,
// an int64, a float64 or a typed, and panics with a rejection.
type term struct {
	sql  string
	eval func(properties) any
}

type (
	rejection struct{}
	typed     struct{ number float64 } // the model's numbers are small enough to be exact
)

func textOf(v any) (string, bool) {
	if t, ok := v.(typed); ok {
		return strconv.FormatFloat(t.number, 'f', -1, 64), true
	}
	text, ok := v.(string)
	return text, ok
}

func numberOf(v, other any) float64 {
	switch v := v.(type) {
	case typed:
		return v.number
	case int32:
		return float64(v)
	case int64:
		return float64(v)
	case float64:
		return v
	}
	f, err := strconv.ParseFloat(v.(string), 64)
	switch other.(type) {
	case int32:
		_, err = strconv.ParseInt(v.(string), 10, 32)
	case int64:
		_, err = strconv.ParseInt(v.(string), 10, 64)
	}
	if err != nil {
		panic(rejection{})
	}
	return f
}

func naiveEqual(l, r any) any {
	lText, lIsText := textOf(l)
	rText, rIsText := textOf(r)
	_, lIsBool := l.(bool)
	_, rIsBool := r.(bool)
	switch {
	case r == nil:
		return l == nil
	case l == nil:
		return nil
	case lIsText && rIsText:
		return lText == rText
	case lIsText && rIsBool:
		return (strings.ToLower(lText) == "true") == r
	case lIsBool && rIsText:
		return (strings.ToLower(rText) == "true") == l
	case lIsBool || rIsBool:
		return l == r
	}
	return numberOf(l, r) == numberOf(r, l)
}

func ordering(l term, op string, r term) term {
	return term{l.sql + op + r.sql, func(p properties) any {
		lv := l.eval(p)
		if lv == nil {
			return nil
		}
		rv := r.eval(p)
		if rv == nil {
			return nil
		}
		a, b := numberOf(lv, rv), numberOf(rv, lv)
		return map[string]bool{"<": a < b, "<=": a <= b, ">": a > b, ">=": a >= b}[op]
	}}
}

func logic(l term, op string, r term) term {
	deciding := op == "OR"
	return term{l.sql + " " + op + " " + r.sql, func(p properties) any {
		lv := l.eval(p)
		if lv == deciding {
			return deciding
		}
		rv := r.eval(p)
		if rv == deciding || lv != nil {
			return rv
		}
		return nil
	}}
}

func negation(sql string, t term) term {
	return term{sql, func(p properties) any {
		if b, ok := t.eval(p).(bool); ok {
			return !b
		}
		return nil
	}}
}

func constant(sql string, v any) term { return term{sql, func(properties) any { return v }} }
func grouped(t term) term             { return term{"(" + t.sql + ")", t.eval} }

type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) text() string {
	return pick(g, "", "3", "03", "-2", "3.5", "3000000000", "True", "false", "A", "B", "AB")
}

func (g generator) name() term {
	name := pick(g, "a", "b", "c", "TAGS")
	return term{name, func(p properties) any {
		switch v := p[name].(type) {
		case int:
			return typed{float64(v)}
		case float64:
			return typed{v}
		case bool:
			return fmt.Sprint(v)
		case []byte:
			return string(v)
		}
		return p[name]
	}}
}

func (g generator) numeric() term {
	return pick(g, g.name(), g.name(), g.name(), g.name(), constant("-"+g.name().sql, nil), constant("3", int32(3)), constant("-2L", int32(-2)),
		constant("3000000000", int64(3e9)), constant("35e-1", 3.5), constant("0.0", 0.0))
}

func (g generator) operand(depth int) term {
	switch text := g.text(); g.IntN(6) {
	case 0, 1:
		return constant("'"+text+"'", text)
	case 2:
		if depth > 0 {
			return grouped(g.condition(depth - 1))
		}
	}
	return g.numeric()
}

func (g generator) predicate(depth int) term {
	name, x, y := g.name(), g.text(), g.text()
	not := pick(g, "", "NOT ")
	switch g.IntN(8) {
	case 0, 1:
		l, r := g.operand(depth), pick(g, g.operand(depth), g.operand(0), constant("TRUE", true), constant("false", false))
		equal := term{l.sql + " = " + r.sql, func(p properties) any { return naiveEqual(l.eval(p), r.eval(p)) }}
		return pick(g, equal, negation(l.sql+" <> "+r.sql, equal))
	case 2:
		return ordering(g.numeric(), pick(g, "<", "<=", ">", ">="), g.numeric())
	case 3:
		low, high := g.numeric(), pick(g, g.name(), constant("3e9", 3e9))
		meaning := logic(ordering(name, ">=", low), "AND", ordering(name, "<=", high))
		if not != "" {
			meaning = logic(ordering(name, "<", low), "OR", ordering(name, ">", high))
		}
		return term{fmt.Sprintf("%s %sBETWEEN %s AND %s", name.sql, not, low.sql, high.sql), meaning.eval}
	case 4:
		return term{fmt.Sprintf("%s %sIN ('%s', '%s')", name.sql, not, x, y), func(p properties) any {
			if text, ok := textOf(name.eval(p)); ok {
				return slices.Contains([]string{x, y}, text) == (not == "")
			}
			return nil
		}}
	case 5:
		subject, op := g.operand(depth), pick(g, "CONTAINS", "STARTSWITH", "ENDSWITH")
		search := map[string]func(string, string) bool{"CONTAINS": strings.Contains, "STARTSWITH": strings.HasPrefix, "ENDSWITH": strings.HasSuffix}[op]
		return term{fmt.Sprintf("%s %s%s '%s'", subject.sql, not, op, x), func(p properties) any {
			if x == "" {
				return false
			}
			text, ok := textOf(subject.eval(p))
			return ok && search(text, x) == (not == "")
		}}
	case 6:
		subject := g.operand(depth)
		return term{subject.sql + " IS " + not + "NULL", func(p properties) any { return (subject.eval(p) == nil) == (not == "") }}
	}
	return term{"(" + name.sql + " AND TRUE)", func(p properties) any {
		if name.eval(p) == nil {
			return nil
		}
		return false
	}}
}

// condition leaves it to precedence to group its ANDs and ORs.
func (g generator) condition(depth int) term {
	chain := func(op string, next func() term) term {
		t := next()
		for g.IntN(3) == 0 {
			t = logic(t, op, next())
		}
		return t
	}
	return chain("OR", func() term {
		return chain("AND", func() term {
			if depth == 0 || g.IntN(3) > 0 {
				return g.predicate(depth)
			}
			inner := grouped(g.condition(depth - 1))
			return pick(g, inner, negation("not "+inner.sql, inner))
		})
	})
}

func naiveOutcome(t term, p properties) (result string) {
	defer func() {
		if r := recover(); r == (rejection{}) {
			result = "rejected"
		} else if r != nil {
			panic(r)
		}
	}()
	return map[any]string{true: "TRUE", false: "FALSE", nil: "NULL"}[t.eval(p)]
}

func TestAgainstNaiveEvaluator(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(2000) {
		g := generator{rand.New(rand.NewPCG(seed, 0))}
		condition := g.condition(2)
		f := parse(t, "", condition.sql)
		for range 4 {
			p := properties{}
			for _, name := range []string{"a", "b", "c"} {
				if v := pick[any](g, nil, nil, g.text(), g.text(), []byte(g.text()), "3", 3, -2, 3.5, 3e9, g.IntN(2) == 0); v != nil {
					p[name] = v
				}
			}
			tag := g.text()
			attributes := encode(t, tag, p)
			if tag != "" {
				p["TAGS"] = tag
			}
			want := naiveOutcome(condition, p)
			require.Equal(t, want, outcome(t, condition.sql, attributes), "seed %d: %s on %#v", seed, condition.sql, p)
			requireHashesAdmit(t, f, attributes)
			seen[want]++
		}
	}
	for _, want := range []string{"TRUE", "FALSE", "NULL", "rejected"} {
		require.Greater(t, seen[want], 400, "too few cases come out %s", want)
	}
}
