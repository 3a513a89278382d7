// Package human reads sizes, durations, counts and times as people type them,
// and writes them as people read them. Its errors leave quoting the input to the caller.
package human

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

var (
	errComma    = errors.New("a comma could mark decimals or thousands; write 1.5 or 1500")
	errNegative = errors.New("it cannot be negative")
)

// checkNumber refuses what no quantity may have. The size library would read 1,5 as 15.
func checkNumber(text string) error {
	switch {
	case strings.Contains(text, ","):
		return errComma
	case strings.HasPrefix(text, "-"):
		return errNegative
	}
	return nil
}

// ParseSize reads a number of bytes, such as 4096, 64MiB or 1.5 gb.
func ParseSize(text string) (int64, error) {
	text = strings.TrimSpace(text)
	if err := checkNumber(text); err != nil {
		return 0, err
	}
	size, err := humanize.ParseBytes(text)
	switch {
	case err != nil || size > math.MaxInt64:
		return 0, errors.New("expected a size below 8 EiB, such as 4096, 64MiB or 1.5GB")
	case strings.Contains(text, ".") && strings.Trim(text, "0123456789. bB") == "":
		return 0, errors.New("bytes are whole; drop the point or add a unit, as in 1.5MiB")
	}
	return int64(size), nil
}

// ParseCount reads a whole number in decimal, from least to most.
func ParseCount(text string, least, most uint64) (uint64, error) {
	count, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, fmt.Errorf("expected a whole number of %d or more, in digits only", least)
	case err != nil || count > most:
		return 0, fmt.Errorf("it must be at most %d", most)
	case count < least:
		return 0, fmt.Errorf("it must be at least %d", least)
	}
	return count, nil
}

var (
	durationPart = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*(\pL*)\s*`)
	unitSymbols  = map[string]string{
		"millisecond": "ms", "milliseconds": "ms",
		"sec": "s", "secs": "s", "second": "s", "seconds": "s",
		"min": "m", "mins": "m", "minute": "m", "minutes": "m",
		"hr": "h", "hrs": "h", "hour": "h", "hours": "h",
		"day": "d", "days": "d",
		"week": "w", "weeks": "w",
	}
	errDuration = errors.New("expected a duration below 292 years in ms, s, m, h, d or w, such as 30s, 1h30m or 7d")
)

// ParseDuration reads a length of time, such as 30s, 1h30m, 7d or 10 minutes. A day is 24 hours.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if text == "0" {
		return 0, nil
	}
	if err := checkNumber(text); err != nil {
		return 0, err
	}
	var compact strings.Builder
	for text != "" {
		part := durationPart.FindStringSubmatch(text)
		if part == nil {
			return 0, errDuration
		}
		number, unit := part[1], strings.ToLower(part[2])
		text = text[len(part[0]):]
		switch {
		case unit == "" && text != "":
			return 0, errDuration
		case unit == "":
			return 0, fmt.Errorf("%[1]s has no unit; write %[1]ss, %[1]sm, %[1]sh or %[1]sd", number)
		case part[2] == "M":
			return 0, errors.New("capital M could mean minutes or months; write m for minutes, or count in days")
		case unitSymbols[unit] != "":
			unit = unitSymbols[unit]
		}
		compact.WriteString(number + unit)
	}
	duration, err := str2duration.ParseDuration(compact.String())
	if err != nil {
		return 0, errDuration
	}
	return duration, nil
}
