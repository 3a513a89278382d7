package human

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"
)

type integer interface {
	~int | ~int64 | ~uint32 | ~uint64
}

// Size writes a number of bytes in binary units, rounded.
func Size[T integer](bytes T) string {
	return strings.Replace(humanize.IBytes(uint64(bytes)), ".0 ", " ", 1)
}

// Count writes a number with its thousands marked.
func Count[T integer](count T) string { return humanize.Comma(int64(count)) }

// Plural writes a count with its noun, as in "1 message" and "2,000 messages".
func Plural[T integer](count T, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return Count(count) + " " + noun + "s"
}

// Duration writes a length of time exactly, in a form that ParseDuration reads.
func Duration(duration time.Duration) string {
	const day = 24 * time.Hour
	if duration < day {
		return str2duration.String(duration)
	}
	// The library would count in weeks.
	text := fmt.Sprintf("%dd", duration/day)
	if rest := duration % day; rest > 0 {
		text += str2duration.String(rest)
	}
	return text
}

// Elapsed writes a measured time to three digits.
func Elapsed(duration time.Duration) string {
	step := time.Duration(1)
	for duration/step >= 1000 {
		step *= 10
	}
	return duration.Round(step).String()
}

// Rate writes how fast messages and their bytes went.
func Rate(messages, bytes uint64, elapsed time.Duration) string {
	seconds := max(elapsed, time.Microsecond).Seconds()
	return fmt.Sprintf("%s messages/s, %s/s", Count(uint64(float64(messages)/seconds)), Size(uint64(float64(bytes)/seconds)))
}
