package printer

import (
	"encoding/base64"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/siltmq/silt/pkg/client"
)

// jsonEncoder writes messages by hand: encoding/json would cost several allocations for each.
type jsonEncoder struct {
	// The messages of a batch share their time, so its text is kept.
	time     time.Time
	timeText []byte
}

// appendRecord appends an object without its closing brace.
func (e *jsonEncoder) appendRecord(dst []byte, record *client.Record) []byte {
	if stored := record.Time(); e.timeText == nil || !stored.Equal(e.time) {
		e.time, e.timeText = stored, stored.UTC().AppendFormat(e.timeText[:0], time.RFC3339Nano)
	}
	dst = appendString(append(dst, `{"id":`...), record.ID())
	dst = strconv.AppendUint(append(dst, `,"queue":`...), uint64(record.Queue), 10)
	dst = strconv.AppendUint(append(dst, `,"offset":`...), record.Offset, 10)
	dst = append(append(dst, `,"time":"`...), e.timeText...)
	dst = appendString(append(dst, `","tag":`...), record.Tag())
	dst = AppendKeys(append(dst, `,"keys":`...), record.Keys())
	dst = AppendProperties(append(dst, `,"properties":`...), record.Properties())
	if utf8.Valid(record.Body) {
		return appendString(append(dst, `,"text":`...), record.Body)
	}
	return appendBase64(append(dst, ','), record.Body)
}

// AppendKeys appends a message's keys as a JSON array.
func AppendKeys(dst []byte, keys []string) []byte {
	dst = append(dst, '[')
	for i, key := range keys {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendString(dst, key)
	}
	return append(dst, ']')
}

// AppendProperties appends a message's properties as a JSON object.
func AppendProperties(dst []byte, properties map[string]any) []byte {
	if len(properties) == 0 {
		return append(dst, "{}"...)
	}
	separator := byte('{')
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		dst = append(appendString(append(dst, separator), name), ':')
		separator = ','
		switch value := properties[name].(type) {
		case string:
			dst = appendString(dst, value)
		case bool:
			dst = strconv.AppendBool(dst, value)
		case int64:
			dst = strconv.AppendInt(dst, value, 10)
		case float64:
			dst = appendFloat(dst, value)
		case []byte:
			dst = append(appendBase64(append(dst, '{'), value), '}')
		}
	}
	return append(dst, '}')
}

func appendFloat(dst []byte, value float64) []byte {
	if math.IsNaN(value) || math.IsInf(value, 0) { // JSON has no such numbers
		return appendString(dst, strconv.FormatFloat(value, 'g', -1, 64))
	}
	return strconv.AppendFloat(dst, value, 'g', -1, 64)
}

func appendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, `"base64":"`...), data), '"')
}

// escapes holds what stands for a byte inside a JSON string, where that is not the byte itself.
var escapes = func() (table [256]string) {
	const hex = "0123456789abcdef"
	for b := range 0x20 {
		table[b] = `\u00` + string(hex[b>>4]) + string(hex[b&0xf])
	}
	table['"'], table['\\'], table['\n'], table['\r'], table['\t'] = `\"`, `\\`, `\n`, `\r`, `\t`
	return table
}()

// appendString takes valid UTF-8.
func appendString[T string | []byte](dst []byte, text T) []byte {
	dst = append(dst, '"')
	plainFrom := 0
	for i := range len(text) {
		if escape := escapes[text[i]]; escape != "" {
			dst = append(append(dst, text[plainFrom:i]...), escape...)
			plainFrom = i + 1
		}
	}
	return append(append(dst, text[plainFrom:]...), '"')
}
