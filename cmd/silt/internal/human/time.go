package human

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// ErrNotTime means that the text looks like no time at all.
var ErrNotTime = errors.New(`expected a time such as 2027-01-02, "2027-01-02 10:00", 2027-01-02T10:00:00Z or "10m ago"`)

var (
	dateAndTime = regexp.MustCompile(`^(\d{4})[-/](\d\d?)[-/](\d\d?)(?:(?:T|\s+)(\d\d?:\d\d)(:\d\d(?:\.\d+)?)?\s*(Z|UTC|[-+]\d\d:?\d\d)?)?$`)
	yearLast    = regexp.MustCompile(`^\d\d?[-/.]\d\d?[-/.]\d\d`)
	clockOnly   = regexp.MustCompile(`^\d\d?:\d\d`)
)

// ParseTime reads a moment: a date with an optional time and zone, or a
// duration followed by "ago". With no zone it is in the location of now.
func ParseTime(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if length, ok := strings.CutSuffix(text, "ago"); ok {
		duration, err := ParseDuration(length)
		return now.Add(-duration), err
	}
	if parts := dateAndTime.FindStringSubmatch(strings.ToUpper(text)); parts != nil {
		return parseDate(parts[1:], now.Location())
	}
	if _, err := ParseDuration(text); err == nil {
		return time.Time{}, fmt.Errorf(`that is a duration; for a time in the past write "%s ago"`, text)
	}
	switch {
	case yearLast.MatchString(text):
		return time.Time{}, errors.New("the order of day and month is ambiguous; write YYYY-MM-DD")
	case clockOnly.MatchString(text):
		return time.Time{}, fmt.Errorf(`the date is missing; write it as in "%s 10:00"`, now.Format(time.DateOnly))
	}
	return time.Time{}, ErrNotTime
}

func parseDate(parts []string, local *time.Location) (time.Time, error) {
	date, clock, seconds, zone := strings.Join(parts[:3], "-"), parts[3], parts[4], parts[5]
	layout, text := "2006-1-2", date
	if clock != "" {
		layout, text = layout+" 15:04", text+" "+clock
	}
	if seconds != "" {
		layout, text = layout+":05", text+seconds
	}
	if zone != "" {
		layout, text = layout+"Z0700", text+strings.NewReplacer("UTC", "Z", ":", "").Replace(zone)
	}
	parsed, err := time.Parse(layout, text)
	if err != nil {
		return time.Time{}, errors.New("there is no such date or time; the order is year, month, day, with a 24-hour clock")
	}
	if zone != "" {
		return parsed, nil
	}
	return inLocation(parsed, local)
}

// inLocation finds the one moment at which local clocks read what wall does in UTC.
func inLocation(wall time.Time, local *time.Location) (time.Time, error) {
	var found time.Time
	matches := 0
	for _, nearby := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		_, offset := wall.Add(nearby).In(local).Zone()
		moment := wall.Add(-time.Duration(offset) * time.Second).In(local)
		if _, actual := moment.Zone(); actual == offset && (matches == 0 || !moment.Equal(found)) {
			found = moment
			matches++
		}
	}
	switch matches {
	case 0:
		return time.Time{}, errors.New("local clocks skip that time when they go forward; give a time with a zone, such as 02:30+01:00")
	case 1:
		return found, nil
	}
	return time.Time{}, fmt.Errorf("local clocks show that time twice when they go back; add a zone, as in %s", found.Format(time.RFC3339))
}
