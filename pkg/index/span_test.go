package index

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/siltmq/silt/pkg/batch"
)

func TestMain(m *testing.M) {
	// Badger leaves these two behind when it fails to open.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("github.com/dgraph-io/badger/v4.(*DB).monitorCache"),
		goleak.IgnoreTopFunction("github.com/dgraph-io/ristretto/v2/z.(*AllocatorPool).freeupAllocators"))
}

var goldenSpans = []Span{
	{Stamp: batch.Stamp{Offset: 5, Time: 1000, Bytes: 7}, Count: 2, Size: 80, Position: 32, Length: 100},
	{Stamp: batch.Stamp{Offset: 7, Time: 1001, Bytes: 87}, Count: 1, Size: 80, Position: 140, Length: 100},
}

func TestSpanLayout(t *testing.T) {
	encoded := AppendSpans(nil, goldenSpans)
	require.Equal(t, "0a"+"d00f"+"0e"+"04"+"a001"+"40"+"c801"+"00020001001000", hex.EncodeToString(encoded))
	decoded, err := DecodeSpans(encoded)
	require.NoError(t, err)
	require.Equal(t, goldenSpans, decoded)
	_, err = DecodeSpans(encoded[:len(encoded)-1])
	require.ErrorContains(t, err, "cut short")
}

func FuzzDecodeSpans(f *testing.F) {
	f.Add(AppendSpans(nil, goldenSpans))
	f.Fuzz(func(t *testing.T, data []byte) {
		spans, err := DecodeSpans(data)
		if err != nil {
			return
		}
		again, err := DecodeSpans(AppendSpans(nil, spans))
		require.NoError(t, err)
		require.Equal(t, spans, again)
	})
}
