package display

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTableAlignsByWidthAndEscapes(t *testing.T) {
	var table Table
	table.Add("NAME", "COUNT")
	table.Add("订单事件", "1")
	table.Add("cafe\u0301", "2")
	table.Add("\x1b[2J\n", "\u202e\xff")
	var out strings.Builder
	require.NoError(t, table.Print(&out))
	assert.Equal(t, strings.Join([]string{
		"NAME       COUNT",
		"订单事件   1",
		"cafe\u0301       2",
		`\x1b[2J\n  \u202e\xff`,
		"",
	}, "\n"), out.String())
}

func FuzzSafe(f *testing.F) {
	f.Add("a\x1b\u009b\"订\xc3")
	f.Fuzz(func(t *testing.T, text string) {
		safe := Safe(text)
		require.True(t, utf8.ValidString(safe))
		require.False(t, strings.ContainsFunc(safe, unicode.IsControl))
		require.Equal(t, safe, Safe(safe))
	})
}

func TestClipCutsBetweenCharacters(t *testing.T) {
	for text, want := range map[string]string{"": "", "订单号": "订单号", "订单号码": "订单…", "\xff\xff\xff\xff": "\xff\xff…"} {
		assert.Equal(t, want, Clip(text, 3))
	}
}
