package batch

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/refusal"
)

func encodeError(attributes Attributes) error {
	_, err := attributes.Encode(nil)
	return err
}

func admitBodies(count, size, maxBodyBytes int) error {
	var builder Builder
	for range count {
		builder.Add(make([]byte, size), nil)
	}
	return builder.Finish(Origin{}).Admit(maxBodyBytes)
}

func TestLimitsAreExactAndNamed(t *testing.T) {
	text := func(size int) string { return strings.Repeat("x", size) }
	for name, test := range map[string]struct {
		limit int
		try   func(n int) error
	}{
		"body":         {DefaultMaxBodyBytes, func(n int) error { return admitBodies(1, n, DefaultMaxBodyBytes) }},
		"lowered body": {100, func(n int) error { return admitBodies(3, n, 100) }},
		"messages":     {MaxMessages, func(n int) error { return admitBodies(n, 0, 100) }},
		"batch bytes":  {5 << 20, func(n int) error { return CheckSize(1, n, DefaultMaxBodyBytes) }},
		"id":           {MaxLabelBytes, func(n int) error { return encodeError(Attributes{ID: text(n)}) }},
		"tag":          {MaxLabelBytes, func(n int) error { return encodeError(Attributes{Tag: text(n)}) }},
		"key":          {MaxLabelBytes, func(n int) error { return encodeError(Attributes{Keys: []string{text(n)}}) }},
		"name":         {MaxLabelBytes, func(n int) error { return encodeError(Attributes{Properties: map[string]any{text(n): 1}}) }},
		"keys":         {MaxKeys, func(n int) error { return encodeError(Attributes{Keys: slices.Repeat([]string{"k"}, n)}) }},
		"properties": {MaxProperties, func(n int) error {
			properties := map[string]any{}
			for i := range n {
				properties[strconv.Itoa(i)] = i
			}
			return encodeError(Attributes{Properties: properties})
		}},
		"attribute bytes": {MaxAttributeBytes, func(n int) error {
			const framing = 7
			return encodeError(Attributes{Properties: map[string]any{"p": text(n - framing)}})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, test.try(test.limit))
			err := test.try(test.limit + 1)
			require.ErrorIs(t, err, refusal.TooLarge)
			require.ErrorContains(t, err, fmt.Sprintf("limit of %d", test.limit))
		})
	}
}

func TestBadAttributesAreRefusedByName(t *testing.T) {
	for cause, attributes := range map[string]Attributes{
		`tag "\xff" is not valid UTF-8`:    {Tag: "\xff"},
		"a key is empty":                   {Keys: []string{""}},
		"a property name is empty":         {Properties: map[string]any{"": 1}},
		`property "城市" is not valid UTF-8`: {Properties: map[string]any{"城市": "\xe4\xbd"}},
		`property "p" is a uint64`:         {Properties: map[string]any{"p": uint64(1)}},
	} {
		err := encodeError(attributes)
		require.ErrorIs(t, err, refusal.Invalid)
		require.ErrorContains(t, err, cause)
	}
}

func TestAdmitRefusesWhatAFaultyClientChecksummed(t *testing.T) {
	const (
		ends, flags, tagHashes = 131, 143, 146 // where the golden batch has its columns
		attributes             = HeaderSize + 2
	)
	for cause, spoil := range map[string]func(Batch){
		"no messages":               func(b Batch) { b[atCount] = 0 },
		"cannot hold 200 messages":  func(b Batch) { b[atCount] = 200 },
		"unsupported options 0x80":  func(b Batch) { b[atOptions] |= 0x80 },
		"sequence numbers overflow": func(b Batch) { le.PutUint64(b[atSequence:], math.MaxUint64) },
		"ends before it starts":     func(b Batch) { b[ends+endSize] = 1 },
		"but holds":                 func(b Batch) { b[ends+2*endSize]++ },
		"unsupported flags 0x2":     func(b Batch) { b[flags] = 2 },
		"tag hash":                  func(b Batch) { b[tagHashes]++ },
		"run past its end":          func(b Batch) { b[attributes] = 100 },
		"message 1: attributes are": func(b Batch) { b[attributes+1] = 99 },
		"repeated or out of order":  func(b Batch) { b[attributes+20] = 'b' },
	} {
		packed := goldenBatch(t)
		spoil(packed)
		le.PutUint32(packed[atChecksum:], packed.checksum())
		err := packed.Admit(DefaultMaxBodyBytes)
		require.ErrorIs(t, err, refusal.Invalid, cause)
		require.ErrorContains(t, err, cause)
	}
}
