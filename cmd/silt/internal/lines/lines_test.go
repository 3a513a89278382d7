package lines

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readAll(reader *Reader) (bodies []string, err error) {
	for {
		body, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return bodies, nil
		} else if err != nil {
			return bodies, err
		}
		bodies = append(bodies, string(body))
	}
}

func TestBodies(t *testing.T) {
	for _, test := range []struct {
		input       string
		cooked, raw []string
	}{
		{"", nil, nil},
		{"\n", nil, []string{""}},
		{"a\nb", []string{"a", "b"}, []string{"a", "b"}},
		{"\ufeffa\r\n\r\n \t\n b \r\n", []string{"a", " b "}, []string{"\ufeffa\r", "\r", " \t", " b \r"}},
		{"\ufeff", nil, []string{"\ufeff"}},
		{"a\rb\n\xff\xfe\x00\n", []string{"a\rb", "\xff\xfe\x00"}, []string{"a\rb", "\xff\xfe\x00"}},
	} {
		for raw, want := range map[bool][]string{false: test.cooked, true: test.raw} {
			got, err := readAll(NewReader(iotest.OneByteReader(strings.NewReader(test.input)), 100, raw))
			require.NoError(t, err)
			assert.Equal(t, want, got, "input %q, raw %v", test.input, raw)
		}
	}
}

func TestOtherFormsOfTextAreNamed(t *testing.T) {
	for input, cause := range map[string]string{"\xff\xfea\x00\n\x00": "UTF-16", "\xfe\xff\x00a\x00\n": "UTF-16", "a\rb\r": "CR but no LF"} {
		bodies, err := readAll(NewReader(strings.NewReader(input), 100, false))
		require.ErrorContains(t, err, cause)
		assert.Empty(t, bodies)
	}
}

func TestLimitAppliesToTheBodyAlone(t *testing.T) {
	const limit = 100 << 10
	full := strings.Repeat("x", limit)
	reader := NewReader(strings.NewReader("\ufeff"+full+"\r\n\n"+full+"y\n"), limit, false)
	bodies, err := readAll(reader)
	require.ErrorContains(t, err, "over the limit of 102400 bytes")
	assert.Equal(t, []string{full}, bodies)
	assert.EqualValues(t, 3, reader.Number())
}

type endlessLine struct{ read int }

func (e *endlessLine) Read(p []byte) (int, error) {
	clear(p)
	e.read += len(p)
	return len(p), nil
}

func TestEndlessLineIsRefusedEarly(t *testing.T) {
	var source endlessLine
	_, err := NewReader(&source, 1<<20, true).Next()
	require.ErrorContains(t, err, "over the limit")
	assert.Less(t, source.read, 2<<20)
}

func TestLineCutShortByAnErrorIsNoBody(t *testing.T) {
	broken := errors.New("broken")
	bodies, err := readAll(NewReader(io.MultiReader(strings.NewReader("whole\npar"), iotest.ErrReader(broken)), 100, true))
	require.ErrorIs(t, err, broken)
	assert.Equal(t, []string{"whole"}, bodies)
}

func FuzzReader(f *testing.F) {
	f.Add("\ufeffa\r\n\n \nb")
	f.Add("\xff\xfe\n")
	f.Fuzz(func(t *testing.T, input string) {
		raw, err := readAll(NewReader(iotest.HalfReader(strings.NewReader(input)), len(input), true))
		require.NoError(t, err)
		require.Equal(t, strings.TrimSuffix(input, "\n"), strings.Join(raw, "\n"))

		cooked, err := readAll(NewReader(strings.NewReader(input), len(input), false))
		if errors.Is(err, errUTF16) || errors.Is(err, errCROnly) && !strings.Contains(input, "\n") {
			return
		}
		require.NoError(t, err)
		var want []string
		for line := range strings.SplitSeq(strings.TrimPrefix(input, "\ufeff"), "\n") {
			if line = strings.TrimSuffix(line, "\r"); strings.Trim(line, " \t") != "" {
				want = append(want, line)
			}
		}
		require.Equal(t, want, cooked)
	})
}
