package journal

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/commitlog"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
)

func goldenRecord() Record {
	var builder batch.Builder
	builder.Add([]byte("hello"), nil)
	return Record{Queue: 0x100002, Batch: builder.Finish(batch.Origin{}), Note: []byte("hi"), Discards: []*clusterv1.Discard{{Queue: 3, Below: 4}}}
}

func encodeRecord(tb testing.TB, record Record) []byte {
	head, err := record.appendHead(nil)
	require.NoError(tb, err)
	return append(head, record.Batch...)
}

func TestRecordLayout(t *testing.T) {
	record := goldenRecord()
	payload := encodeRecord(t, record)
	require.Equal(t, "0200100000000000"+"0a000000"+"0a026869"+"120408031004"+hex.EncodeToString(record.Batch), hex.EncodeToString(payload))
	decoded, err := decodeRecord(payload)
	require.NoError(t, err)
	require.Equal(t, payload, encodeRecord(t, decoded))
}

func FuzzDecodeRecord(f *testing.F) {
	f.Add(encodeRecord(f, goldenRecord()))
	f.Add(encodeRecord(f, Record{}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		record, err := decodeRecord(payload)
		if err != nil {
			require.ErrorIs(t, err, commitlog.ErrDamaged)
			return
		}
		again, err := decodeRecord(encodeRecord(t, record))
		require.NoError(t, err)
		require.Equal(t, encodeRecord(t, record), encodeRecord(t, again))
	})
}
