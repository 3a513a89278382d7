package printer

import (
	"encoding/base64"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// jsonEncoder writes messages by hand: encoding/json would cost several allocations for each.
type jsonEncoder struct {
	// The messages of a batch share their time, so its text is kept.
	time     time.Time
	timeText []byte
}

// appendMessage appends an object without its closing brace.
func (e *jsonEncoder) appendMessage(dst []byte, m *message) []byte {
	if e.timeText == nil || !m.time.Equal(e.time) {
		e.time, e.timeText = m.time, appendTime(e.timeText[:0], m.time)
	}
	dst = appendString(append(dst, `{"id":`...), m.ID)
	if m.placed {
		dst = strconv.AppendUint(append(dst, `,"queue":`...), uint64(m.queue), 10)
		dst = strconv.AppendUint(append(dst, `,"offset":`...), m.offset, 10)
		// Quoted, since it is a name, and too long for the floats of most JSON readers.
		dst = append(strconv.AppendUint(append(dst, `,"position":"`...), m.position, 10), '"')
	}
	dst = append(append(dst, `,"time":`...), e.timeText...)
	dst = appendString(append(dst, `,"tag":`...), m.Tag)
	dst = AppendKeys(append(dst, `,"keys":`...), m.Keys)
	dst = AppendProperties(append(dst, `,"properties":`...), m.Properties)
	dst = appendControls(dst, m)
	if utf8.Valid(m.Body) {
		return appendString(append(dst, `,"text":`...), m.Body)
	}
	return appendBase64(append(dst, ','), m.Body)
}

// appendControls appends those that are set.
func appendControls(dst []byte, m *message) []byte {
	if m.OrderKey != "" {
		dst = appendString(append(dst, `,"orderKey":`...), m.OrderKey)
	}
	if m.DedupID != "" {
		dst = appendString(append(dst, `,"dedupId":`...), m.DedupID)
	}
	if !m.Due.IsZero() {
		dst = appendTime(append(dst, `,"due":`...), m.Due)
	}
	if m.TTL != 0 {
		dst = appendString(append(dst, `,"ttl":`...), Seconds(m.TTL))
	}
	if m.Priority != 0 {
		dst = strconv.AppendInt(append(dst, `,"priority":`...), int64(m.Priority), 10)
	}
	if m.deadLetter != nil {
		dst = AppendDeadLetter(append(dst, `,"deadLetter":`...), m.deadLetter)
	}
	return dst
}

// AppendDeadLetter appends where a dead letter came from, and why, as a JSON object.
func AppendDeadLetter(dst []byte, death *siltv1.DeadLetter) []byte {
	dst = appendString(append(dst, `{"cause":`...), Word(death.GetCause()))
	dst = appendString(append(dst, `,"error":`...), death.GetError())
	dst = appendString(append(dst, `,"topic":`...), death.GetTopic())
	dst = appendString(append(dst, `,"group":`...), death.GetGroup())
	dst = strconv.AppendUint(append(dst, `,"queue":`...), uint64(death.GetQueue()), 10)
	dst = strconv.AppendUint(append(dst, `,"offset":`...), death.GetOffset(), 10)
	dst = strconv.AppendUint(append(dst, `,"attempts":`...), uint64(death.GetAttempts()), 10)
	return append(dst, '}')
}

func appendTime(dst []byte, moment time.Time) []byte {
	return append(moment.UTC().AppendFormat(append(dst, '"'), time.RFC3339Nano), '"')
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
