package filter

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/siltmq/silt/pkg/refusal"
)

const (
	byteOrderMark = '\uFEFF'
	// longestEchoed is how many characters of a token an error repeats.
	longestEchoed = 40
)

// source is an expression as it was typed. It words the errors that point into it.
type source struct {
	language string
	text     string
}

func newSource(language, text string) (source, error) {
	s := source{language, strings.TrimPrefix(text, string(byteOrderMark))}
	if err := s.checkLength(len(text)); err != nil {
		return s, err
	}
	for at, r := range s.text {
		if r == utf8.RuneError && !strings.HasPrefix(s.text[at:], string(utf8.RuneError)) {
			return s, s.invalid(at, "the text is not valid UTF-8")
		}
	}
	return s, nil
}

func (s source) checkLength(length int) error {
	if length > MaxBytes {
		return refusal.TooLarge.Errorf("%s filter of %d bytes is over the limit of %d bytes", s.language, length, MaxBytes)
	}
	return nil
}

func (s source) invalid(at int, format string, args ...any) error {
	return s.refuse(refusal.Invalid, at, format, args...)
}

func (s source) refuse(kind refusal.Kind, at int, format string, args ...any) error {
	return kind.Errorf("%s filter, %s: %s", s.language, s.position(at), fmt.Sprintf(format, args...))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// position words a byte offset as an editor would show it.
func (s source) position(at int) string {
	before := lineEnds.Replace(s.text[:at])
	column := 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
	if !strings.ContainsAny(strings.TrimRightFunc(s.text, isSpace), "\r\n") {
		return fmt.Sprintf("column %d", column)
	}
	return fmt.Sprintf("line %d, column %d", 1+strings.Count(before, "\n"), column)
}

func isSpace(r rune) bool { return unicode.IsSpace(r) || r == byteOrderMark }

func trimSpace(text string) string { return strings.TrimFunc(text, isSpace) }

func leadingSpace(text string) int { return len(text) - len(strings.TrimLeftFunc(text, isSpace)) }

// quote makes up to limit characters of a user's text safe to print.
func quote(text string, limit int) string {
	if utf8.RuneCountInString(text) > limit {
		return fmt.Sprintf("%.*q...", limit, text)
	}
	return strconv.Quote(text)
}
