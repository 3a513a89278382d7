package printer

import (
	"encoding/json"
	"math"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPropertiesKeepTheirTypes(t *testing.T) {
	got := AppendProperties(nil, map[string]any{
		"城市": "北京\n", "b": true, "i": int64(math.MinInt64), "f": 1e21, "nan": math.NaN(), "inf": math.Inf(-1), "raw": []byte{0xff},
	})
	assert.True(t, json.Valid(got))
	const want = `{"b":true,"f":1e+21,"i":-9223372036854775808,"inf":"-Inf","nan":"NaN","raw":{"base64":"/w=="},"城市":"北京\n"}`
	assert.Equal(t, want, string(got))
}

func FuzzAppendString(f *testing.F) {
	f.Add("a\"\\\x00\x1f\x7f\n订\u2028")
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) {
			return
		}
		var decoded []string
		require.NoError(t, json.Unmarshal(AppendKeys(nil, []string{text, "next"}), &decoded))
		require.Equal(t, []string{text, "next"}, decoded)
	})
}
