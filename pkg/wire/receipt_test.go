package wire_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/pkg/wire"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func FuzzReceipt(f *testing.F) {
	f.Add(wire.EncodeReceipt(&siltv1.Range{GroupId: 1, LeaseId: 2, Queue: 1279}, 4))
	f.Add("")
	f.Fuzz(func(t *testing.T, receipt string) {
		r, err := wire.DecodeReceipt(receipt)
		if err != nil {
			require.ErrorIs(t, err, refusal.Invalid)
			return
		}
		again, err := wire.DecodeReceipt(wire.EncodeReceipt(r, r.GetOffset()))
		require.NoError(t, err)
		require.True(t, proto.Equal(r, again))
	})
}

func TestMistypedReceiptIsRefused(t *testing.T) {
	receipt := wire.EncodeReceipt(&siltv1.Range{GroupId: 1, LeaseId: 2, Queue: 3}, 4)
	for i := range receipt {
		typed := []byte(receipt)
		if typed[i] = 'x'; string(typed) != receipt {
			_, err := wire.DecodeReceipt(string(typed))
			require.ErrorIs(t, err, refusal.Invalid)
		}
	}
}

func TestNoReceiptLooksLikeAFlag(t *testing.T) {
	for groupID := range uint64(256) {
		r := &siltv1.Range{GroupId: groupID, LeaseId: 2, Queue: 3, Offset: 4, Count: 1}
		receipt := wire.EncodeReceipt(r, r.GetOffset())
		require.NotEqual(t, "-", receipt[:1])
		decoded, err := wire.DecodeReceipt(receipt)
		require.NoError(t, err)
		require.True(t, proto.Equal(r, decoded))
	}
}
