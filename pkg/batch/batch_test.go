package batch

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type message struct {
	Body string
	Attributes
}

func randomMessages(rng *rand.Rand) []message {
	labels := []string{"a", "订单", "🙂 x", strings.Repeat("长", MaxLabelBytes/3)}
	values := []any{"", "你好", true, false, int64(math.MinInt64), -1.5, []byte{}, []byte{0, 0xff}}
	label := func() string { return labels[rng.IntN(len(labels))] }
	messages, share := make([]message, 1+rng.IntN(20)), rng.IntN(3)
	for i := range messages {
		m := &messages[i]
		for range rng.IntN(3) * rng.IntN(100) {
			m.Body += string([]byte{byte(rng.Int())})
		}
		for range rng.IntN(1 + 3*share) {
			switch rng.IntN(4) {
			case 0:
				m.ID = label()
			case 1:
				m.Tag = label()
			case 2:
				m.Keys = append(m.Keys, label())
			default:
				m.Properties = map[string]any{label(): values[rng.IntN(len(values))], "z": values[rng.IntN(len(values))]}
			}
		}
	}
	return messages
}

func pack(tb testing.TB, builder *Builder, origin Origin, messages ...message) Batch {
	for _, m := range messages {
		encoded, err := m.Encode(nil)
		require.NoError(tb, err)
		bound := builder.SizeWith([]byte(m.Body), encoded)
		builder.Add([]byte(m.Body), encoded)
		require.LessOrEqual(tb, builder.Size(), bound)
	}
	size := builder.Size()
	packed := builder.Finish(origin)
	require.Len(tb, packed, size)
	return packed
}

func unpack(tb testing.TB, packed Batch) []message {
	messages, contents := make([]message, packed.Count()), packed.Contents()
	for i := range messages {
		body, encoded := contents.At(i)
		attributes, err := encoded.Decode()
		require.NoError(tb, err)
		messages[i] = message{string(body), attributes}
	}
	return messages
}

func admitWhole(tb testing.TB, data []byte) Batch {
	packed, rest, err := Cut(data)
	require.NoError(tb, err)
	require.Empty(tb, rest)
	require.NoError(tb, packed.Admit(DefaultMaxBodyBytes))
	return packed
}

func TestRoundTrip(t *testing.T) {
	var builder Builder // reused, as producers do
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		messages := randomMessages(rng)
		origin := Origin{Producer: ProducerID{byte(seed), 15: 1}, Sequence: rng.Uint64() >> 1, Sequenced: seed%2 == 0}
		stamp := Stamp{Offset: rng.Uint64() >> 1, Time: rng.Int64(), Bytes: rng.Uint64()}
		packed := pack(t, &builder, origin, messages...)
		packed.SetStamp(stamp)

		first, rest, err := Cut(slices.Concat(packed, packed))
		require.NoError(t, err)
		require.Equal(t, first, admitWhole(t, rest))
		require.Equal(t, messages, unpack(t, first), "seed %d", seed)
		require.Equal(t, origin, first.Origin())
		require.Equal(t, stamp, first.Stamp())
		require.Equal(t, stamp.Offset+uint64(len(messages)), first.End())
	}
}

func TestAppendRangeTakesTheMostThatFits(t *testing.T) {
	for seed := range uint64(500) {
		rng := rand.New(rand.NewPCG(seed, 1))
		messages := randomMessages(rng)
		packed := pack(t, new(Builder), Origin{Sequence: 7, Sequenced: true}, messages...)
		const base = 1000
		packed.SetStamp(Stamp{Offset: base, Time: 42})
		first := rng.IntN(len(messages))
		from, maxBytes := uint64(base+first), rng.IntN(2*len(packed))
		to := from + 1 + rng.Uint64N(25)

		dirty := bytes.Repeat([]byte("kept"), len(packed))[:4] // with stale bytes in its spare room
		dst, next := packed.AppendRange(dirty, from, to, maxBytes)
		require.Equal(t, "kept", string(dst[:4]))
		part := admitWhole(t, dst[4:])
		require.Equal(t, messages[first:next-base], unpack(t, part), "seed %d", seed)
		require.Equal(t, from, part.Stamp().Offset)
		require.EqualValues(t, 42, part.Stamp().Time)
		require.Equal(t, packed.Origin().MessageID(first), part.Origin().MessageID(0))
		require.LessOrEqual(t, next, to)
		require.True(t, len(part) <= maxBytes || part.Count() == 1, "seed %d", seed)
		if next < min(to, packed.End()) {
			longer, _ := packed.AppendRange(nil, from, next+1, math.MaxInt)
			require.Greater(t, len(longer), maxBytes, "seed %d", seed)
		}
	}
}

func goldenBatch(tb testing.TB) Batch {
	packed := pack(tb, new(Builder), Origin{Producer: ProducerID{0xaa, 15: 0xbb}, Sequence: 5, Sequenced: true},
		message{Body: "hi"},
		message{"你", Attributes{Tag: "123456789", ID: "i", Keys: []string{"k"}, Properties: map[string]any{
			"a": "s", "b": []byte{0xff}, "c": true, "d": -2, "e": 1.0,
		}}},
		message{})
	packed.SetStamp(Stamp{Offset: 1, Time: 2, Bytes: 3})
	return packed
}

// Stored batches have this layout. A change to it needs a new format version.
func TestGoldenLayout(t *testing.T) {
	want := strings.Join([]string{
		"9e000000 01 000000", // length, version
		"0100000000000000 0200000000000000 0300000000000000", // stamp
		"ea88dec2 030000 03", // checksum, count, options
		"aa0000000000000000000000000000bb 0500000000000000", // producer, sequence
		"6869", // the first body
		"3d 0109313233343536373839 020169 03016b",                 // length of the attributes, tag, id, key
		"040161 050173 040162 0601ff 040163 070101",               // a string, bytes, a bool
		"040164 0808feffffffffffffff 040165 0908000000000000f03f", // an integer, a float
		"e4bda0",                     // the second body
		"02000000 43000000 43000000", // ends
		"00 01 00",                   // flags
		"00000000 839206e3 00000000", // tag hashes: e3069283 is CRC-32C's check value
	}, "")
	require.Equal(t, strings.ReplaceAll(want, " ", ""), hex.EncodeToString(goldenBatch(t)))
}

func TestEveryFlippedBitOutsideTheStampIsCaught(t *testing.T) {
	for _, packed := range []Batch{goldenBatch(t), pack(t, new(Builder), Origin{}, message{Body: "plain"}, message{})} {
		for bit := range 8 * len(packed) {
			data := slices.Concat(packed, packed) // so that a longer length finds bytes
			data[bit/8] ^= 1 << (bit % 8)
			damaged, _, err := Cut(data)
			if err == nil {
				err = damaged.Verify()
			}
			inStamp := bit/8 >= atOffset && bit/8 < atChecksum
			require.Equal(t, inStamp, err == nil, "bit %d: %v", bit, err)
		}
		for length := range len(packed) {
			_, _, err := Cut(packed[:length])
			require.Error(t, err, "cut to %d bytes", length)
		}
	}
}

func TestMessageIDCarriesIntoTheHighHalf(t *testing.T) {
	origin := Origin{Producer: ProducerID{15: 2}, Sequence: math.MaxUint64 - 2}
	require.Equal(t, "0000000000000000ffffffffffffffff", origin.MessageID(0))
	require.Equal(t, "00000000000000010000000000000000", origin.MessageID(1))
	require.NotEqual(t, NewProducerID(), NewProducerID())
}

func FuzzAdmit(f *testing.F) {
	f.Add([]byte(goldenBatch(f)), uint16(1), uint16(100))
	f.Add([]byte(pack(f, new(Builder), Origin{}, message{Body: "plain"}, message{})), uint16(0), uint16(0))
	f.Fuzz(func(t *testing.T, data []byte, skip, maxBytes uint16) {
		if _, _, err := Cut(data); len(data) < HeaderSize {
			require.Error(t, err)
			return
		}
		// Mend the length and the checksum, or the fuzzer would never get past them.
		data = bytes.Clone(data)
		le.PutUint32(data, uint32(len(data)))
		le.PutUint32(data[atChecksum:], Batch(data).checksum())
		packed, _, err := Cut(data)
		if err != nil || packed.Admit(DefaultMaxBodyBytes) != nil {
			return
		}
		packed.SetStamp(Stamp{})
		messages, first := unpack(t, packed), int(skip)%packed.Count()
		part, next := packed.AppendRange(nil, uint64(first), packed.End(), int(maxBytes))
		// Compared as text, because a NaN equals nothing.
		require.Equal(t, fmt.Sprint(messages[first:next]), fmt.Sprint(unpack(t, admitWhole(t, part))))
	})
}
