package filter_test

import (
	"errors"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/filter"
	"github.com/siltmq/silt/pkg/refusal"
)

// requireHashesAdmit checks that skipping by tag hash loses no match.
func requireHashesAdmit(t *testing.T, f *filter.Filter, attributes batch.Encoded) {
	t.Helper()
	if f.Match(attributes) && f.TagHashes() != nil {
		require.Contains(t, f.TagHashes(), batch.TagHash(attributes.Tag()), f)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("A || B", "a > 3 AND TAGS IN ('A', 'it''s')", []byte("5"))
	f.Add("*", "\uFEFFNOT (a BETWEEN -1.5e3 AND 7L) /* é */\r\nOR i IS NOT NULL -- end", []byte("0x1p3"))
	f.Add("", "a NOT CONTAINS 'x' = TRUE OR -f <> +i OR 'B' = TAGS", []byte("\xff"))
	f.Add("A | B", "a LIKE ‘x’", []byte{})
	f.Fuzz(func(t *testing.T, tags, sql string, a []byte) {
		parsed, err := filter.Parse(tags, sql)
		if err != nil {
			if !errors.Is(err, refusal.TooLarge) {
				require.ErrorIs(t, err, refusal.Invalid)
				require.Regexp(t, `^(tag|SQL) filter, (line \d+, )?column \d+: \PC+$`, err.Error())
			}
			require.True(t, utf8.ValidString(err.Error()))
			return
		}
		// A group stores these two texts, and parses them after a restart.
		again := parse(t, parsed.Tags(), parsed.SQL())
		require.True(t, parsed.Equal(again))
		for _, tag := range []string{"", "A", "B"} {
			attributes := encode(t, tag, properties{"a": a[:min(len(a), 1000)], "i": 3, "f": 0.5, "b": true})
			require.Equal(t, parsed.Match(attributes), again.Match(attributes))
			requireHashesAdmit(t, parsed, attributes)
		}
	})
}
