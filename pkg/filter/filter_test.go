package filter_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/filter"
)

type properties = map[string]any

func encode(t testing.TB, tag string, p properties) batch.Encoded {
	t.Helper()
	// The other attributes are there for Match to step over.
	a := batch.Attributes{Tag: tag, Properties: p, OrderKey: "order", Keys: []string{"a"}}
	encoded, err := a.Encode(nil)
	require.NoError(t, err)
	return encoded
}

func parse(t testing.TB, tags, sql string) *filter.Filter {
	t.Helper()
	f, err := filter.Parse(tags, sql)
	require.NoError(t, err, "tags %q, SQL %q", tags, sql)
	return f
}

// outcome tells apart the three ways of not matching.
func outcome(t testing.TB, sql string, attributes batch.Encoded) string {
	t.Helper()
	switch {
	case parse(t, "", sql).Match(attributes):
		return "TRUE"
	case parse(t, "", "NOT ("+sql+"\n)").Match(attributes):
		return "FALSE"
	case parse(t, "", "("+sql+"\n) OR TRUE").Match(attributes):
		return "NULL"
	}
	return "rejected"
}

func TestSQL(t *testing.T) {
	attributes := encode(t, "TagA", properties{
		"a": "3", "b": "10", "padded": "03", "half": "3.5", "big": "3000000000", "region": "eu", "empty": "",
		"yes": "tRuE", "quoted": "it's", "$x_1": "é日本", "like": "1", "nan": "NaN", "spaced": " 3 ", "huge": "1e999",
		"arabic": "٤٢", "TAGS": "shadowed", "hex": "0x1.8p1", "suffixed": "3f",
		"i": 3, "long": int64(1<<53 + 1), "least": int64(math.MinInt64), "most": int64(math.MaxInt64),
		"f": 3.5, "whole": 3.0, "million": 1e6, "inf": math.Inf(1), "fnan": math.NaN(),
		"tiny": -math.SmallestNonzeroFloat64, "negzero": math.Copysign(0, -1),
		"on": true, "off": false, "raw": []byte("42"), "binary": []byte("\xffab"),
	})
	for want, conditions := range map[string][]string{
		"TRUE": {
			"a = 3", "a = '3'", "a = 3L", "a = 3.", "a = 3e0", "a > .5", "a > 0.0", "a = 03", "a = +3", "a > -3", "a = - -3",
			"a>2and b<11", "a <= 3", "a >= 3", "a <> 4", "3 = a", "2 < a", "padded = 3", "a < b",
			"half > 3.0", "big > 3.0", "big > 2147483648", "big > -2147483648",
			"a BETWEEN 3 AND 3", "a between -1 and b AND b = 10", "a NOT BETWEEN 4 AND 5", "a NOT BETWEEN missing AND 2",
			"region IN ('us', 'eu')", "region NOT IN ('EU')", "(region) IN ('eu')", "empty = ''", "empty IS NOT NULL",
			"quoted = 'it''s'", "$x_1 CONTAINS '日'", "region STARTSWITH 'e'", "region ENDSWITH 'u'", "region NOT CONTAINS 'x'",
			"missing IS NULL", "A IS NULL", "tags IS NULL", "TAGS = 'TagA'", "like = 1",
			"3 <> missing", "missing = absent", "-a IS NULL", "NOT a", "(missing > 1) IS NULL",
			"yes = TRUE", "TRUE = yes", "region = FALSE", "a > 2 = TRUE",
			"missing > 1 OR a = 3", "TRUE OR half > 3", "a = 3 OR a = 4 AND a = 5",
			"a /* one */ = -- two\r\n 3 -- three", "region <> '--' AND region <> '/*'", "a\u00a0=\t3",
			"nan > 1e308", "spaced = 3.0", "huge > 1e308", "arabic = 42", "hex = 3.0", "suffixed = 3.0",
			"i = 3", "i = 3.0", "i < 3000000000", "f > 3", "f BETWEEN 3 AND 4", "whole = 3", "i = whole", "i < f", "i < half",
			"long > 3", "long > 9007199254740992.0", "most < 9223372036854775808.0", "least = -9223372036854775808",
			"i = '3'", "i = a", "i IN ('3')", "f = '3.5'", "whole = '3'", "million = '1000000'", "inf = 'Infinity'", "i = FALSE",
			"tiny ENDSWITH '05'", "negzero = 0", "negzero >= 0.0", "fnan > inf",
			"on = TRUE", "off = FALSE", "on = 'true'", "off IN ('false')", "raw = 42", "raw = '42'", "binary ENDSWITH 'ab'",
		},
		"FALSE": {
			"FALSE", "a = 4", "padded = '3'", "padded = a", "a > b", "region = 'EU'", "TAGS = 'shadowed'",
			"3 = missing", "a = missing", "missing <> absent", "yes", "on", "NOT a = 3", "NOT a = 4", "3 = TRUE",
			"missing CONTAINS 'x'", "missing NOT CONTAINS 'x'", "missing NOT STARTSWITH 'x'", "missing NOT ENDSWITH 'x'",
			"region CONTAINS ''", "region NOT CONTAINS ''", "3 NOT CONTAINS 'x'", "(half > 3) CONTAINS ''",
			"missing > 1 AND a = 4", "FALSE AND half > 3", "a BETWEEN 4 AND region", "a BETWEEN missing AND 2",
			"i = padded", "i = '3.0'", "i = TRUE", "f = 3", "long = 9007199254740992",
		},
		"NULL": {
			"NULL", "missing", "missing = 3", "missing <> 3", "missing = a", "missing > 3", "3 > missing", "region > missing",
			"missing IN ('x')", "missing NOT IN ('x')", "missing BETWEEN 1 AND 2", "missing NOT BETWEEN 1 AND 2",
			"a BETWEEN missing AND 5", "-a < 0", "-i < 0", "missing > 1 AND a = 3", "missing > 1 OR a = 4", "missing > -(half > 3)",
		},
		"rejected": {
			"half > 3", "big > 3", "big > 3L", "region = 3", "3 = region", "region <> 3", "empty = 0", "spaced = 3", "arabic = 42.0",
			"region > a", "region > i", "NOT (half > 3)", "half > 3 OR TRUE", "half > 3 AND FALSE", "missing > 1 AND half > 3",
			"(half > 3) IS NULL", "-(half > 3) IS NULL", "(half > 3) CONTAINS 'x'", "half BETWEEN 1.0 AND 4", "on = 1", "binary > 0.0",
		},
	} {
		for _, sql := range conditions {
			assert.Equal(t, want, outcome(t, sql, attributes), sql)
			f := parse(t, "TagA || TagB", sql)
			assert.Zero(t, testing.AllocsPerRun(10, func() { f.Match(attributes) }), sql)
		}
	}
}

func TestTags(t *testing.T) {
	candidates := []string{"", "A", "B", "a", "A B", "A*", "“A”", "é"}
	for _, c := range []struct {
		tags, canonical string
		passes          []string
	}{
		{"A", "A", []string{"A"}},
		{"B||A || B", "A || B", []string{"A", "B"}},
		{"\uFEFF || A ||||\r\n é\u00a0||\r\n", "A || é", []string{"A", "é"}},
		{"A B", "A B", []string{"A B"}},
		{"A* || “A”", "A* || “A”", []string{"A*", "“A”"}},
		{"\uFEFF * \r\n", "", candidates},
	} {
		f := parse(t, c.tags, "")
		assert.Equal(t, c.canonical, f.Tags())
		for _, tag := range candidates {
			assert.Equal(t, slices.Contains(c.passes, tag), f.Match(encode(t, tag, nil)), "%q on tag %q", c.tags, tag)
		}
	}
}

func TestBothPartsMustPass(t *testing.T) {
	f := parse(t, "A", "n > 1")
	assert.True(t, f.Match(encode(t, "A", properties{"n": 2})))
	assert.False(t, f.Match(encode(t, "B", properties{"n": 2})))
	assert.False(t, f.Match(encode(t, "A", properties{"n": 1})))
	assert.False(t, f.Match(nil))
	assert.True(t, parse(t, "", "TAGS IS NULL").Match(nil))
}

func TestNilPassesEverything(t *testing.T) {
	for _, sql := range []string{"", "\uFEFF \r\n", "true", "1 = 1"} {
		assert.Nil(t, parse(t, "*", sql), sql)
	}
	var f *filter.Filter
	assert.True(t, f.Match(nil))
	assert.Nil(t, f.TagHashes())
	assert.Empty(t, f.Tags()+f.SQL())
	assert.True(t, f.Equal(nil))
	assert.Equal(t, "no filter", f.String())
}

func TestTagHashes(t *testing.T) {
	for _, c := range []struct{ tags, sql, want string }{
		{"B || A", "", "A B"},
		{"A", "n > 1", "A"},
		{"", "TAGS = 'A'", "A"},
		{"", "n > 1 AND ('A' = TAGS)", "A"},
		{"", "TAGS IS NOT NULL AND TAGS IN ('A', 'B')", "A B"},
		{"", "TAGS = 'A' AND n = 1 OR TAGS IN ('B', 'C')", "A B C"},
		{"", "TAGS IN ('A', 'B') AND TAGS IN ('B', 'C')", "B"},
		{"A || B", "TAGS IN ('B', 'C')", "B"},
		{"A || B", "TAGS = 'C'", "C"},
		{"", "TAGS = 'A' OR n = 1", ""},
		{"", "TAGS <> 'A'", ""},
		{"", "TAGS NOT IN ('A')", ""},
		{"", "(TAGS = 'A') = FALSE", ""},
		{"", "TAGS = 3", ""},
		{"", "TAGS = n", ""},
		{"", "TAGS IS NULL", ""},
		{"", "tags = 'A'", ""},
	} {
		var want []uint32
		for tag := range strings.FieldsSeq(c.want) {
			want = append(want, batch.TagHash([]byte(tag)))
		}
		slices.Sort(want)
		assert.Equal(t, want, parse(t, c.tags, c.sql).TagHashes(), "%+v", c)
	}
}

func TestEqual(t *testing.T) {
	const sql = "a > 3e0 AND b = 'x y'"
	f := parse(t, "A || B", sql)
	assert.True(t, f.Equal(parse(t, "B||A||A", "\uFEFFa>3E0 /* c */\r\nand b='x y' -- d")))
	for _, other := range []*filter.Filter{
		nil,
		parse(t, "A", sql),
		parse(t, "A || B", ""),
		parse(t, "A || B", "A > 3e0 AND b = 'x y'"),
		parse(t, "A || B", "a > 3 AND b = 'x y'"),
		parse(t, "A || B", "a > 3e0 AND b = 'x  y'"),
		parse(t, "A || B", "a > 3e0 AND b = 'X Y'"),
	} {
		assert.False(t, f.Equal(other), other)
		assert.False(t, other.Equal(f), other)
	}
}

func TestString(t *testing.T) {
	assert.Equal(t, `tags "A || B"`, parse(t, "B||A", "").String())
	assert.Equal(t, `SQL "a > 3"`, parse(t, "", "\uFEFF a > 3\r\n").String())
	assert.Equal(t, `tags "A" and SQL "a =\n'\x1b'"`, parse(t, "A", "a =\n'\x1b'").String())
	assert.Equal(t, `SQL "a='`+strings.Repeat("é", 253)+`"...`, parse(t, "", "a='"+strings.Repeat("é", 999)+"'").String())
}

func BenchmarkMatch(b *testing.B) {
	text := properties{"a": "5", "region": "eu"}
	for _, c := range []struct {
		name, tags, sql string
		properties      properties
	}{
		{"tags", "TagA || TagB", "", text},
		{"text", "", "a > 3 AND region = 'eu'", text},
		{"typed", "", "a > 3 AND region = 'eu'", properties{"a": 5, "region": "eu"}},
		{"double", "", "a > 3.0", properties{"a": "19.99"}},
		{"list", "", "region IN ('eu', " + numbered("'r%d'", ", ", 1000) + ")", text},
	} {
		b.Run(c.name, func(b *testing.B) {
			a := batch.Attributes{Tag: "TagA", Properties: c.properties}
			attributes, err := a.Encode(nil)
			require.NoError(b, err)
			f := parse(b, c.tags, c.sql)
			b.ReportAllocs()
			for b.Loop() {
				if !f.Match(attributes) {
					b.Fatal("no match")
				}
			}
		})
	}
}

func numbered(format, separator string, count int) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, separator)
}
