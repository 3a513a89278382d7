package filter

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var doubleSyntax = regexp.MustCompile(`^[\x00- ]*([+-]?)(?:(NaN|Infinity)|` +
	`((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|0[xX](?:[[:xdigit:]]+\.?[[:xdigit:]]*|\.[[:xdigit:]]+)[pP][+-]?\d+)[dDfF]?)[\x00- ]*$`)

var awkwardNumbers = strings.Split("|+|.|d|0|-0|+3|007|3.|.5|1e|1e+5|1_0| 3\n|3.5D|3ff|NaN|-Infinity|inf|NaNd|0x10|0x.8p1|0X1Fp-2f|0xp1|"+
	"9223372036854775807|9223372036854775808|-9223372036854775808|-9223372036854775809|18446744073709551617|"+
	"1.7976931348623158e308|1.7976931348623159e308|0.01e310|0.01e311|0e999|1e-999|1e99999999999999999999|"+
	"0x1.fffffffffffff7p1023|0x1.FFFFFFFFFFFFF8p1023|0x3.ffffffffffffep1022|0x3.fffffffffffffp1022|0x7p1021|0x8p1021|0x.fp1024|0x1p1024|"+
	leastOverflow.decimal, "|")

func TestParsingNumbersDoesNotAllocate(t *testing.T) {
	for _, text := range awkwardNumbers {
		require.Zero(t, testing.AllocsPerRun(10, func() {
			parseAs(kindInt64, text)
			parseAs(kindFloat, text)
		}), text)
	}
}

func FuzzNumbers(f *testing.F) {
	for _, text := range awkwardNumbers {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !strings.ContainsFunc(text, func(r rune) bool { return r > 127 }) {
			want, err := strconv.ParseInt(text, 10, 64)
			got, ok := parseInt(text)
			require.Equal(t, err == nil, ok)
			require.True(t, !ok || got == want, "got %d", got)
		}

		got, ok := parseFloat(text)
		parts := doubleSyntax.FindStringSubmatch(text)
		require.Equal(t, parts != nil, ok)
		if ok && parts[2] == "NaN" {
			require.True(t, math.IsNaN(got))
		} else if ok {
			want, _ := strconv.ParseFloat(parts[1]+parts[2]+parts[3], 64) // out of range gives an infinity
			require.Equal(t, math.Float64bits(want), math.Float64bits(got))
		}
	})
}
