package batch

import (
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/refusal"
)

func mustEncode(tb testing.TB, attributes Attributes) Encoded {
	encoded, err := attributes.Encode(nil)
	require.NoError(tb, err)
	return encoded
}

func TestControlsRoundTrip(t *testing.T) {
	for _, sent := range []Attributes{
		{OrderKey: "客户-7", Delay: MaxDelay, TTL: MaxTTL, Tag: "t", Keys: []string{"k"}, Properties: map[string]any{"p": int64(1)}},
		{DedupID: "d", ID: "own", Due: time.Unix(1_800_000_000, 5), Priority: MaxPriority},
		{OrderKey: strings.Repeat("k", MaxLabelBytes)},
	} {
		got, err := mustEncode(t, sent).Decode()
		require.NoError(t, err)
		require.Equal(t, sent, got)
	}
}

func TestGoldenControls(t *testing.T) {
	serial := Serial{15: 9}
	controls := Controls{
		OrderKey: []byte("k"), DedupID: []byte("d"), Delay: 1, Due: 2, TTL: 3, Priority: 4, Serial: serial[:], Audience: 5, Death: []byte{6},
	}
	encoded := controls.Append(nil)
	require.Equal(t, "10016b"+"110164"+"12080100000000000000"+"13080200000000000000"+"14080300000000000000"+"150104"+
		"161000000000000000000000000000000009"+"17080500000000000000"+"180106", hex.EncodeToString(encoded))

	labels := mustEncode(t, Attributes{Tag: "t"})
	got, rest := append(encoded, labels...).Controls()
	require.Equal(t, controls, got)
	require.Equal(t, labels, rest)
	require.EqualValues(t, uint64(0x995dc9bbdf1939fa), KeyHash([]byte("123456789")), "the check value of CRC-64/XZ")
}

func TestAnIDIsItsOwnThenTheDedupIDThenTheSerial(t *testing.T) {
	serial := Serial{0: 0xab}
	for want, attributes := range map[string]Attributes{"own": {ID: "own", DedupID: "dedup"}, "dedup": {DedupID: "dedup"}, serial.String(): {Tag: "t"}} {
		controls, labels := mustEncode(t, attributes).Controls()
		controls.Serial = serial[:]
		got, err := append(controls.Append(nil), labels...).Decode()
		require.NoError(t, err)
		require.Equal(t, want, got.ID)
	}
}

func TestBadControlsAreRefusedByName(t *testing.T) {
	long := strings.Repeat("x", MaxLabelBytes+1)
	for cause, attributes := range map[string]Attributes{
		"priority -1":                   {Priority: -1},
		"priority 256":                  {Priority: MaxPriority + 1},
		"delay of -1ns":                 {Delay: -1},
		"0 to 366 days":                 {Delay: MaxDelay + 1},
		"ttl of -1ns":                   {TTL: -1},
		"0 to 10 years":                 {TTL: MaxTTL + 1},
		"both a delay and a due time":   {Delay: 1, Due: time.Unix(1, 0)},
		"both a priority":               {Priority: 1, OrderKey: "k"},
		"ordering key of 256 bytes":     {OrderKey: long},
		"deduplication id of 256 bytes": {DedupID: long},
		"not valid UTF-8":               {OrderKey: "\xff"},
	} {
		err := encodeError(attributes)
		require.ErrorContains(t, err, cause)
		require.True(t, refusal.Is(err), cause)
	}
}

func TestAProducerCannotForgeOrGarbleControls(t *testing.T) {
	key, ttl := (&Controls{OrderKey: []byte("k")}).Append(nil), (&Controls{TTL: 1}).Append(nil)
	for name, encoded := range map[string]Encoded{
		"serial":        (&Controls{Serial: make([]byte, len(Serial{}))}).Append(nil),
		"audience":      (&Controls{Audience: 1}).Append(nil),
		"death":         (&Controls{Death: []byte{1}}).Append(nil),
		"unknown":       {fieldDeath + 1, 0},
		"repeated":      append(key[:len(key):len(key)], key...),
		"out of order":  append(ttl[:len(ttl):len(ttl)], key...),
		"after the tag": append(mustEncode(t, Attributes{Tag: "t"}), key...),
		"cut short":     ttl[:len(ttl)-1],
		"narrow":        {fieldDelay, 1, 1},
		"empty key":     {fieldOrderKey, 0},
	} {
		var builder Builder
		builder.Add(nil, encoded)
		require.ErrorIs(t, builder.Finish(Origin{}).Admit(DefaultMaxBodyBytes), refusal.Invalid, name)
	}
	require.Empty(t, mustEncode(t, Attributes{Death: []byte{1}}))
}

func TestDueAt(t *testing.T) {
	const accepted = 1000
	for want, attributes := range map[int64]Attributes{
		1005: {Delay: 5}, 2000: {Due: time.Unix(0, 2000)}, accepted: {Due: time.Unix(0, 0)},
		math.MaxInt64: {Due: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)},
	} {
		controls, _ := mustEncode(t, attributes).Controls()
		require.True(t, controls.IsDelayed())
		require.Equal(t, want, controls.DueAt(accepted))
	}
	require.False(t, (&Controls{TTL: 1}).IsDelayed())
}

func TestPickQueue(t *testing.T) {
	_, picked := (&Controls{Priority: 1}).PickQueue(8)
	require.False(t, picked)
	counts := make([]int, 8)
	for i := range 8000 {
		key := []byte("customer-" + strconv.Itoa(i))
		queue, picked := (&Controls{OrderKey: key, DedupID: []byte("loses")}).PickQueue(8)
		require.True(t, picked)
		byID, _ := (&Controls{DedupID: key}).PickQueue(8)
		require.Equal(t, queue, byID)
		counts[queue]++
	}
	for _, count := range counts {
		require.InDelta(t, 1000, count, 150)
	}
}

func TestHasControls(t *testing.T) {
	var builder Builder
	plain, tagged, keyed := message{Body: "\x10"}, message{Attributes: Attributes{Tag: "t"}}, message{Attributes: Attributes{OrderKey: "k"}}
	require.False(t, pack(t, &builder, Origin{}, plain).HasControls())
	require.False(t, pack(t, &builder, Origin{}, plain, tagged).HasControls())
	require.True(t, pack(t, &builder, Origin{}, plain, tagged, keyed).HasControls())
}

// FuzzControls checks that splitting any bytes is safe, and that admitted controls keep their meaning when the server writes them anew.
func FuzzControls(f *testing.F) {
	f.Add([]byte(mustEncode(f, Attributes{OrderKey: "k", DedupID: "d", Delay: 1, TTL: 2, Tag: "t"})))
	f.Add([]byte(mustEncode(f, Attributes{Due: time.Unix(1, 0), Priority: 3})))
	f.Fuzz(func(t *testing.T, data []byte) {
		encoded := Encoded(data)
		controls, labels := encoded.Controls()
		decoded, err := encoded.Decode()
		if encoded.check() != nil {
			return
		}
		require.NoError(t, err)
		require.True(t, controls.Serial == nil && controls.Audience == 0 && controls.Death == nil)
		rewritten := append(controls.Append(nil), labels...)
		require.NoError(t, rewritten.check())
		again, rest := rewritten.Controls()
		require.Equal(t, controls, again)
		require.Equal(t, string(labels), string(rest))
		require.Equal(t, decoded.OrderKey, string(again.OrderKey))
	})
}
