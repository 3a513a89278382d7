package human

import (
	"math"
	"strconv"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func checkParser[T any](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for text, want := range good {
		got, err := parse(text)
		if assert.NoError(t, err, text) {
			assert.Equal(t, want, got, text)
		}
	}
	for text, cause := range bad {
		_, err := parse(text)
		assert.ErrorContains(t, err, cause, text)
	}
}

func TestParseSize(t *testing.T) {
	checkParser(t, ParseSize, map[string]int64{
		"0": 0, "4096": 4096, "010": 10, "64MiB": 64 << 20, "64 mb": 64e6, "64M": 64e6, "1.5GiB": 3 << 29, "1ki": 1024,
	}, map[string]string{
		"1,5GB": "comma", "1,000": "comma", "-1": "negative", "1.5": "bytes are whole", "1.000 B": "bytes are whole",
		"": "expected a size", "lots": "expected a size", "8EiB": "below 8 EiB", "64 MiBs": "expected a size",
	})
}

func TestParseCount(t *testing.T) {
	checkParser(t, func(text string) (uint64, error) { return ParseCount(text, 1, 100) },
		map[string]uint64{"1": 1, "010": 10, "100": 100},
		map[string]string{
			"0": "at least 1", "101": "at most 100", "99999999999999999999": "at most 100",
			"-1": "whole number", "1.5": "whole number", "1,000": "digits only", "0x10": "digits only", "": "whole number",
		})
}

func TestParseDuration(t *testing.T) {
	const day = 24 * time.Hour
	checkParser(t, ParseDuration, map[string]time.Duration{
		"0": 0, "7d": 7 * day, "1h30m": 90 * time.Minute, "1h 30m": 90 * time.Minute, "1.5 Hours": 90 * time.Minute,
		"10 min": 10 * time.Minute, "250ms": 250 * time.Millisecond, "2w": 14 * day, "7D": 7 * day, ".5s": time.Second / 2,
	}, map[string]string{
		"30": "30 has no unit", "1h30": "30 has no unit", "1M": "minutes or months", "1,5h": "comma", "-5s": "negative",
		"1 0s": "expected a duration", "1y": "d or w", "": "expected a duration", "1:30": "expected a duration", "999999d": "292 years",
	})
}

func berlinNow(tb testing.TB) time.Time {
	tb.Helper()
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(tb, err)
	return time.Date(2027, 1, 2, 12, 0, 0, 0, berlin)
}

func TestParseTime(t *testing.T) {
	now := berlinNow(t)
	checkParser(t, func(text string) (string, error) {
		moment, err := ParseTime(text, now)
		return moment.UTC().Format(time.RFC3339Nano), err
	}, map[string]string{
		"2027-01-02T10:00:00Z":        "2027-01-02T10:00:00Z",
		"2027-01-02t10:00:00.25z":     "2027-01-02T10:00:00.25Z",
		"2027-01-02T10:00:00+08:00":   "2027-01-02T02:00:00Z",
		"2027-01-02 10:00:00 -0500":   "2027-01-02T15:00:00Z",
		"2027-01-02 10:00 UTC":        "2027-01-02T10:00:00Z",
		"2027-01-02 10:00":            "2027-01-02T09:00:00Z",
		"2027/7/2 9:05":               "2027-07-02T07:05:00Z",
		"2027-01-02":                  "2027-01-01T23:00:00Z",
		"2027-03-28 03:00":            "2027-03-28T01:00:00Z",
		"2027-10-31 02:30:00.5+02:00": "2027-10-31T00:30:00.5Z",
		"10m ago":                     "2027-01-02T10:50:00Z",
		"2 days ago":                  "2026-12-31T11:00:00Z",
	}, map[string]string{
		"01/02/2027":           "day and month is ambiguous",
		"1.2.27":               "day and month is ambiguous",
		"10:00":                `"2027-01-02 10:00"`,
		"10m":                  `"10m ago"`,
		"10 ago":               "no unit",
		"2027-02-30":           "no such date",
		"2027-03-28 02:30":     "skip that time",
		"2027-10-31 02:30":     "twice",
		"2027-01-02 10:00 CST": "expected a time",
		"":                     "expected a time",
	})
}

func TestFormat(t *testing.T) {
	assert.Equal(t, []string{"0 B", "1 GiB", "1.5 KiB", "1 message", "2,000 messages", "7d", "1d1h30m", "0s", "1.23ms", "500 messages/s, 1 KiB/s"},
		[]string{
			Size(0), Size(1 << 30), Size(1536), Plural(1, "message"), Plural(2000, "message"),
			Duration(168 * time.Hour), Duration(1530 * time.Minute), Duration(0), Elapsed(1234567), Rate(1000, 2048, 2*time.Second),
		})
}

func FuzzParseQuantities(f *testing.F) {
	for _, seed := range []string{"64MiB", "1.5 gb", "1h 30m", "7 days", "1,5", "42"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil {
			require.GreaterOrEqual(t, size, int64(0))
		}
		if count, err := ParseCount(text, 0, math.MaxUint64); err == nil {
			require.Contains(t, text, strconv.FormatUint(count, 10))
		}
		if duration, err := ParseDuration(text); err == nil {
			again, err := ParseDuration(Duration(duration))
			require.NoError(t, err)
			require.Equal(t, duration, again)
			if standard, err := time.ParseDuration(text); err == nil {
				require.Equal(t, standard, duration)
			}
		}
	})
}

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"2027-01-02T10:00:00.5+08:00", "2027-10-31 02:30", "2027/1/2", "10m ago"} {
		f.Add(seed)
	}
	now := berlinNow(f)
	f.Fuzz(func(t *testing.T, text string) {
		moment, err := ParseTime(text, now)
		if err != nil {
			return
		}
		if standard, err := time.Parse(time.RFC3339, text); err == nil {
			require.True(t, standard.Equal(moment))
		}
		if standard, err := time.ParseInLocation(time.DateTime, text, now.Location()); err == nil {
			require.True(t, standard.Equal(moment))
		}
	})
}
