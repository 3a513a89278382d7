package journal

import (
	"encoding/hex"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/commitlog"
	"github.com/siltmq/silt/pkg/index"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

func goldenRecord() Record {
	var builder batch.Builder
	record := Record{Note: []byte("hi"), Discards: []*clusterv1.Discard{{Queue: 3, Below: 4}}}
	for _, queue := range []uint64{0x100002, 1<<63 | 5, 0x100002} {
		builder.Add([]byte("hello"), nil)
		b := builder.Finish(batch.Origin{})
		b.SetStamp(batch.Stamp{Offset: uint64(len(record.Parts)), Time: 1})
		record.Parts = append(record.Parts, Part{Queue: queue, Batch: b})
	}
	return record
}

func encodeRecord(tb testing.TB, record Record) []byte {
	pieces, size, err := new(recordEncoder).encode(record)
	require.NoError(tb, err)
	payload := slices.Concat(pieces...)
	require.Len(tb, payload, size)
	return payload
}

func TestRecordLayout(t *testing.T) {
	record := goldenRecord()
	parts := record.Parts
	const control = "0a000000" + "0a026869" + "120408031004"
	first := "0200100000000000" + control + hex.EncodeToString(parts[0].Batch)
	later := "0500000000000080" + hex.EncodeToString(parts[1].Batch) + "0200100000000000" + hex.EncodeToString(parts[2].Batch)
	for count, want := range map[int]string{0: "0000000000000000" + control, 1: first, 3: first + later} {
		record.Parts = parts[:count]
		payload := encodeRecord(t, record)
		require.Equal(t, want, hex.EncodeToString(payload))
		var decoded Record
		require.NoError(t, decoded.decode(payload))
		require.Equal(t, payload, encodeRecord(t, decoded))
	}
}

// bytesOfSpans gives what each span of a record covers, for a record at the start of a file.
func bytesOfSpans(record Record, payload []byte, check func(Part, index.Span, []byte)) {
	file, i := append(make([]byte, commitlog.RecordOverhead), payload...), 0
	for _, span := range record.spans(0, len(payload)) {
		check(record.Parts[i], span, file[span.Position:][:span.Length])
		i++
	}
}

func TestASpanGivesOnlyItsOwnWholeBatch(t *testing.T) {
	record := goldenRecord()
	var lengths []uint32
	bytesOfSpans(record, encodeRecord(t, record), func(part Part, span index.Span, data []byte) {
		lengths = append(lengths, span.Length-span.Size)
		got, whole := batchIn(data, part.Queue, span)
		require.True(t, whole)
		require.Equal(t, part.Batch, got)

		_, whole = batchIn(data, part.Queue+1, span)
		require.False(t, whole, "it is of another queue")
		for bit := range 8 * len(got) {
			got[bit/8] ^= 1 << (bit % 8)
			_, whole = batchIn(data, part.Queue, span)
			require.False(t, whole, "bit %d is flipped", bit)
			got[bit/8] ^= 1 << (bit % 8)
		}
	})
	require.Equal(t, []uint32{8 + 12 + 10, 8, 8}, lengths)
}

func FuzzDecodeRecord(f *testing.F) {
	f.Add(encodeRecord(f, goldenRecord()))
	f.Add(encodeRecord(f, Record{}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		var record, again Record
		if err := record.decode(payload); err != nil {
			require.ErrorIs(t, err, commitlog.ErrDamaged)
			return
		}
		require.NoError(t, again.decode(encodeRecord(t, record)))
		require.Equal(t, encodeRecord(t, record), encodeRecord(t, again))
		bytesOfSpans(record, payload, func(part Part, span index.Span, data []byte) {
			got, whole := batchIn(data, part.Queue, span)
			require.Equal(t, part.Batch, got)
			require.Equal(t, part.Batch.Verify() == nil, whole)
		})
	})
}
