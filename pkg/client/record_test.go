package client

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func packedAt(offset uint64, bodies ...string) []byte {
	var builder batch.Builder
	for _, body := range bodies {
		builder.Add([]byte(body), nil)
	}
	packed := builder.Finish(batch.Origin{})
	packed.SetStamp(batch.Stamp{Offset: offset})
	return packed
}

func leaseOf(offset uint64, count uint32) *siltv1.Lease {
	return &siltv1.Lease{Range: &siltv1.Range{Offset: offset, Count: count}}
}

func TestDamagedResponsesAreRefused(t *testing.T) {
	packed := slices.Concat(packedAt(5, "a", "b"), packedAt(7, "c"))
	_, count, err := unpackLeased(packed, []*siltv1.Lease{leaseOf(5, 3)})
	require.NoError(t, err)
	require.Equal(t, 3, count)

	for name, leases := range map[string][]*siltv1.Lease{
		"none": nil, "short": {leaseOf(5, 2)}, "long": {leaseOf(5, 4)}, "elsewhere": {leaseOf(4, 3)},
		"batch spans two": {leaseOf(5, 1), leaseOf(6, 2)}, "extra": {leaseOf(5, 3), leaseOf(8, 1)},
	} {
		_, _, err := unpackLeased(packed, leases)
		require.ErrorIs(t, err, ErrDamaged, name)
	}
	_, _, err = unpack(nil, packed[:len(packed)-1])
	require.ErrorIs(t, err, ErrDamaged)
	packed[batch.HeaderSize] ^= 1
	_, _, err = unpack(nil, packed)
	require.ErrorIs(t, err, ErrDamaged)
}

func FuzzUnpackLeased(f *testing.F) {
	f.Add(slices.Concat(packedAt(5, "a", ""), packedAt(7, "c")), uint64(5), uint32(3))
	f.Fuzz(func(t *testing.T, packed []byte, offset uint64, count uint32) {
		sources, found, err := unpackLeased(packed, []*siltv1.Lease{leaseOf(offset, count)})
		if err != nil {
			require.ErrorIs(t, err, ErrDamaged)
			return
		}
		deliveries := deliveriesOf(nil, sources, found)
		require.Len(t, deliveries, int(count))
		for i, delivery := range deliveries {
			require.Equal(t, offset+uint64(i), delivery.Offset)
			require.NotEmpty(t, delivery.ID())
		}
	})
}
