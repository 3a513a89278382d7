package filter_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/filter"
	"github.com/siltmq/silt/pkg/refusal"
)

func assertRefused(t *testing.T, tags, sql string, kind refusal.Kind, texts ...string) {
	t.Helper()
	f, err := filter.Parse(tags, sql)
	assert.Nil(t, f)
	if assert.ErrorIs(t, err, kind, "%.60q %.60q", tags, sql) {
		for _, text := range texts {
			assert.ErrorContains(t, err, text, "%.60q %.60q", tags, sql)
		}
	}
}

func TestSQLErrors(t *testing.T) {
	for _, c := range [][3]string{
		{"*", "column 1", "empty filter"},
		{"-- nothing", "column 1", "found the end"},
		{"a != 3", "column 3", "write <>"},
		{"a == 3", "column 3", "write ="},
		{"a => 3", "column 3", "write >="},
		{"a = 1 && b = 2", "column 7", "write AND"},
		{"A || B", "column 3", "tag filter"},
		{`a = "x"`, "column 5", "single quotes"},
		{"a = ‘x’", "column 5", "curly quote"},
		{"a = “x”", "column 5", "curly quote"},
		{"a = 'x’", "column 5", "curly quote"},
		{"a = 'x''", "column 5", "no closing '"},
		{"a = 1 /*/", "column 7", "no closing */"},
		{"a.b = 1", "column 2", "a name holds only"},
		{"trace-id = 'x'", "column 6", "a name holds only"},
		{"größe = 1", "column 3", "a name holds only"},
		{"a = 3;", "column 6", `unexpected character ";"`},
		{"a = \x1b", "column 5", `"\x1b"`},
		{"a = 'é\xff'", "column 7", "UTF-8"},
		{"a=3 junk", "column 5", `expected AND, OR or the end, found "junk"`},
		{"a = 3e+", "column 6", `found "e"`},
		{"a LIKE 'x%'", "column 3", "use CONTAINS"},
		{"(a not like 'x%')", "column 8", "use CONTAINS"},
		{"a+1=4", "column 2", "arithmetic"},
		{"b AND 1+a=4", "column 8", "arithmetic"},
		{"a*2=4", "column 2", "arithmetic"},
		{"lower(a) = 'x'", "column 6", "functions"},
		{"a = NULL", "column 5", "IS NULL"},
		{"NULL <> a", "column 1", "IS NULL"},
		{"a > NULL", "column 5", "IS NULL"},
		{"a IS 3", "column 6", "NULL or NOT NULL"},
		{"a > '3'", "column 5", "not strings"},
		{"a BETWEEN 1 AND 'z'", "column 17", "not strings"},
		{"a <= TRUE", "column 6", "booleans"},
		{"1 < a < 3", "column 1", "conditions"},
		{"NOT a > 3", "column 1", "write NOT (...)"},
		{"NOT a IN ('x')", "column 1", "write NOT (...)"},
		{"TRUE = 'true'", "column 8", "cannot be compared"},
		{"a BETWEEN 2 AND 1.5", "column 11", "reversed"},
		{"a BETWEEN -1 AND -2", "column 11", "reversed"},
		{"a BETWEEN 1 OR 2", "column 13", "AND of BETWEEN"},
		{"a IN (1, 2)", "column 7", "string in single quotes"},
		{"a IN ()", "column 7", "string in single quotes"},
		{"a IN ('x',)", "column 11", "string in single quotes"},
		{"a IN ('x' 'y')", "column 11", "comma"},
		{"a IN ['x']", "column 6", "parentheses"},
		{"'x' IN ('x')", "column 1", "property name"},
		{"a CONTAINS b", "column 12", "string in single quotes"},
		{"3", "column 1", "expected a condition"},
		{"a = 'x' OR 'y'", "column 12", "expected a condition"},
		{"(a = 1", "column 7", "closing )"},
		{"a = 1)", "column 6", `found ")"`},
		{"a = 9223372036854775808", "column 5", "64 bits"},
		{"a = - -9223372036854775808", "column 7", "64 bits"},
		{"a = 1e999", "column 5", "too large"},
		{"a = = 1 AND b != 2", "column 5", "a name or a value"},
		{"\uFEFF  a = '日本😀' x", "column 13", `found "x"`},
		{"a = \r\n", "column 4", "found the end"},
		{"a = 1 x\nAND b", "line 1, column 7", `found "x"`},
		{"\r\na = 'é\n' AND\r /* é */ ?", "line 4, column 10", `"?"`},
		{"a " + strings.Repeat("x", 999), "column 3", `xxx"...`},
	} {
		assertRefused(t, "", c[0], refusal.Invalid, "SQL filter, "+c[1]+": ", c[2])
	}
}

func TestTagErrors(t *testing.T) {
	for _, c := range [][3]string{
		{"é | B", "column 3", "separated by ||"},
		{"A ||| B", "column 5", "separated by ||"},
		{"A ||\r\n  *", "line 2, column 3", "stand alone"},
		{" || ", "column 2", "no tag"},
		{"A\xff", "column 2", "UTF-8"},
	} {
		assertRefused(t, c[0], "", refusal.Invalid, "tag filter, "+c[1]+": ", c[2])
	}
}

func TestLimits(t *testing.T) {
	repeat := strings.Repeat
	for _, c := range []struct {
		limit int
		isSQL bool
		build func(n int) string
		want  string
	}{
		{filter.MaxBytes, false, func(n int) string { return "A" + repeat(" ", n-1) }, "65536 bytes"},
		{filter.MaxTags, false, func(n int) string { return numbered("t%d", "||", n) }, "1024 tags"},
		{batch.MaxLabelBytes, false, func(n int) string { return repeat("x", n) }, "255 bytes"},
		// One more of these fits as typed, but not once it has spaces around each ||.
		{630, false, func(n int) string { return numbered("%0100d", "||", n) }, "65536 bytes"},
		{filter.MaxBytes, true, func(n int) string { return "a" + repeat(" ", n-1) }, "65536 bytes"},
		{filter.MaxListLength, true, func(n int) string { return "a IN (" + numbered("'%d'", ",", n) + ")" }, "4096 strings"},
		{filter.MaxDepth, true, func(n int) string { return repeat("(", n) + "a = 1" + repeat(")", n) }, "256 levels"},
		{filter.MaxDepth, true, func(n int) string { return repeat("NOT ", n) + "a" }, "256 levels"},
		{filter.MaxDepth, true, func(n int) string { return "a = " + repeat("- ", n) + "1" }, "256 levels"},
		{filter.MaxDepth, true, func(n int) string { return "a = a" + repeat(" = a", n) }, "256 levels"},
		{filter.MaxDepth, true, func(n int) string { return "a > 1" + repeat(" CONTAINS 'x'", n) }, "256 levels"},
	} {
		if c.isSQL {
			assert.NotNil(t, parse(t, "", c.build(c.limit)))
			assertRefused(t, "", c.build(c.limit+1), refusal.TooLarge, "over the limit of "+c.want)
		} else {
			assert.NotNil(t, parse(t, c.build(c.limit), ""))
			assertRefused(t, c.build(c.limit+1), "", refusal.TooLarge, "over the limit of "+c.want)
		}
	}
}

func TestLongChainsCostNoDepth(t *testing.T) {
	last, absent := encode(t, "", properties{"a": "3999"}), encode(t, "", properties{"a": "4000"})
	anyOf, noneOf := parse(t, "", numbered("(a=%d)", " OR ", 4000)), parse(t, "", numbered("a<>%d", " AND ", 4000))
	assert.True(t, anyOf.Match(last))
	assert.False(t, anyOf.Match(absent))
	assert.False(t, noneOf.Match(last))
	assert.True(t, noneOf.Match(absent))
}

// Were BETWEEN to evaluate its subject once for each bound, this would take 2^100 steps.
func TestNestedBetweenIsLinear(t *testing.T) {
	sql := strings.Repeat("-(", 100) + "a" + strings.Repeat(") BETWEEN 1 AND 2", 100)
	assert.Equal(t, "NULL", outcome(t, sql, nil))
}
