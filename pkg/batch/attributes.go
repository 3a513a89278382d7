package batch

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/siltmq/silt/pkg/refusal"
)

// Attributes is everything of a message but its body.
type Attributes struct {
	// ID is empty for a message whose id comes from its batch's Origin.
	ID   string
	Tag  string
	Keys []string
	// Properties holds string, bool, int64, float64 and []byte values. Encode widens other numbers.
	Properties map[string]any

	// The rest is described at silt.v1.Message.
	OrderKey, DedupID string
	Delay, TTL        time.Duration
	Due               time.Time
	Priority          int
	// Death is a silt.v1.DeadLetter. Only the server sets it, so Encode leaves it out.
	Death []byte
}

// Encoded is attributes as stored: fields of | kind (1) | varint length | value |.
// The controls come first, then the tag, the id and the keys, in that order. Then
// each property is a name field and a value field, in the byte order of the names.
type Encoded []byte

const (
	fieldTag = iota + 1
	fieldID
	fieldKey
	fieldName
	fieldString
	fieldBytes
	fieldBool  // 1 byte, 0 or 1
	fieldInt   // 8 bytes
	fieldFloat // 8 bytes, IEEE 754
)

var labelNames = [...]string{fieldTag: "tag", fieldID: "id", fieldKey: "key", fieldName: "property name"}

// Encode appends the attributes to dst and checks them against the limits. Empty attributes append nothing.
func (a *Attributes) Encode(dst Encoded) (Encoded, error) {
	start := len(dst)
	dst, err := a.appendControls(dst)
	if err != nil {
		return nil, err
	}
	if a.Tag != "" {
		dst = appendField(dst, fieldTag, a.Tag)
	}
	if a.ID != "" {
		dst = appendField(dst, fieldID, a.ID)
	}
	for _, key := range a.Keys {
		dst = appendField(dst, fieldKey, key)
	}
	if len(a.Properties) > 0 {
		var few [16]string // on the stack
		names := few[:0]
		for name := range a.Properties {
			names = append(names, name)
		}
		slices.Sort(names)
		for _, name := range names {
			var ok bool
			if dst, ok = appendValue(appendField(dst, fieldName, name), a.Properties[name]); !ok {
				return nil, refusal.Invalid.Errorf("property %q is a %T; use a string, bool, int64, float64 or []byte", name, a.Properties[name])
			}
		}
	}
	return dst, dst[start:].check()
}

func appendField[T string | []byte](dst Encoded, kind byte, value T) Encoded {
	return append(binary.AppendUvarint(append(dst, kind), uint64(len(value))), value...)
}

func appendValue(dst Encoded, value any) (Encoded, bool) {
	switch v := value.(type) {
	case string:
		return appendField(dst, fieldString, v), true
	case []byte:
		return appendField(dst, fieldBytes, v), true
	case bool:
		if v {
			return append(dst, fieldBool, 1, 1), true
		}
		return append(dst, fieldBool, 1, 0), true
	case int64:
		return le.AppendUint64(append(dst, fieldInt, 8), uint64(v)), true
	case float64:
		return le.AppendUint64(append(dst, fieldFloat, 8), math.Float64bits(v)), true
	case int:
		return appendValue(dst, int64(v))
	case int32:
		return appendValue(dst, int64(v))
	case uint32:
		return appendValue(dst, int64(v))
	case float32:
		return appendValue(dst, float64(v))
	}
	return dst, false
}

// cut splits off the first field. Its kind is zero if there is none, or it is malformed.
func (e Encoded) cut() (kind byte, value []byte, rest Encoded) {
	if len(e) < 2 {
		return 0, nil, nil
	}
	length, size := binary.Uvarint(e[1:])
	if size <= 0 || length > uint64(len(e)-1-size) {
		return 0, nil, nil
	}
	end := 1 + size + int(length)
	return e[0], e[1+size : end], e[end:]
}

// tagHash is zero for no tag.
func (e Encoded) tagHash() uint32 {
	return TagHash(e.Tag())
}

// TagHash gives what a batch's directory holds for a tag.
func TagHash(tag []byte) uint32 { return crc32.Checksum(tag, castagnoli) }

// check is for attributes from a producer.
func (e Encoded) check() error {
	if len(e) > MaxAttributeBytes {
		return refusal.TooLarge.Errorf("id, tag, keys and properties take %d bytes, over the limit of %d bytes", len(e), MaxAttributeBytes)
	}
	labels, err := e.checkControls()
	if err != nil {
		return err
	}
	return labels.checkLabels()
}

var errMalformed = refusal.Invalid.Errorf("attributes are malformed, or of a kind that this server does not support")

// checkLabels checks what follows the controls.
func (e Encoded) checkLabels() error {
	var (
		counts       [fieldName + 1]int
		previousKind byte
		previousName []byte
	)
	for len(e) > 0 {
		kind, label, rest := e.cut()
		if kind == 0 || kind > fieldName || kind < previousKind || kind == previousKind && kind < fieldKey {
			return errMalformed
		}
		if err := checkLabel(labelNames[kind], label); err != nil {
			return err
		}
		if kind == fieldName {
			if bytes.Compare(label, previousName) <= 0 {
				return refusal.Invalid.Errorf("property %q is repeated or out of order", label)
			}
			var err error
			if rest, err = rest.checkValue(label); err != nil {
				return err
			}
			previousName = label
		}
		counts[kind]++
		e, previousKind = rest, kind
	}
	switch {
	case counts[fieldKey] > MaxKeys:
		return refusal.TooLarge.Errorf("%d keys are over the limit of %d keys", counts[fieldKey], MaxKeys)
	case counts[fieldName] > MaxProperties:
		return refusal.TooLarge.Errorf("%d properties are over the limit of %d properties", counts[fieldName], MaxProperties)
	}
	return nil
}

func checkLabel(what string, label []byte) error {
	switch {
	case len(label) == 0:
		return refusal.Invalid.Errorf("a %s is empty", what)
	case len(label) > MaxLabelBytes:
		return refusal.TooLarge.Errorf("%s of %d bytes is over the limit of %d bytes", what, len(label), MaxLabelBytes)
	case !utf8.Valid(label):
		return refusal.Invalid.Errorf("%s %q is not valid UTF-8", what, label)
	}
	return nil
}

func (e Encoded) checkValue(name []byte) (rest Encoded, err error) {
	kind, value, rest := e.cut()
	switch {
	case kind == fieldString && !utf8.Valid(value):
		return nil, refusal.Invalid.Errorf("property %q is not valid UTF-8; send it as bytes", name)
	case kind == fieldString, kind == fieldBytes,
		kind == fieldBool && len(value) == 1 && value[0] <= 1,
		(kind == fieldInt || kind == fieldFloat) && len(value) == 8:
		return rest, nil
	}
	return nil, refusal.Invalid.Errorf("property %q has a malformed value", name)
}

// Decode copies the attributes out.
func (e Encoded) Decode() (Attributes, error) {
	controls, e := e.Controls()
	if err := e.checkLabels(); err != nil {
		return Attributes{}, err
	}
	attributes := controls.attributes()
	for len(e) > 0 {
		kind, label, rest := e.cut()
		switch kind {
		case fieldTag:
			attributes.Tag = string(label)
		case fieldID:
			attributes.ID = string(label)
		case fieldKey:
			attributes.Keys = append(attributes.Keys, string(label))
		case fieldName:
			if attributes.Properties == nil {
				attributes.Properties = map[string]any{}
			}
			attributes.Properties[string(label)], rest = rest.decodeValue()
		}
		e = rest
	}
	return attributes, nil
}

func (e Encoded) decodeValue() (any, Encoded) {
	switch kind, value, rest := e.cut(); kind {
	case fieldString:
		return string(value), rest
	case fieldBool:
		return value[0] == 1, rest
	case fieldInt:
		return int64(le.Uint64(value)), rest
	case fieldFloat:
		return math.Float64frombits(le.Uint64(value)), rest
	default:
		return bytes.Clone(value), rest
	}
}
