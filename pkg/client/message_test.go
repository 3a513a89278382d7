package client

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
)

func TestEncodingAllocatesNothing(t *testing.T) {
	const long = "a label that is too long for any buffer that the compiler keeps on the stack"
	m := Message{
		ID: long, Tag: long, Keys: []string{long}, OrderKey: long, DedupID: long, Due: time.Now(), TTL: time.Hour,
		Properties: map[string]any{"region": long, "amount": 123_456, "rate": float32(1.5), "paid": true},
	}
	scratch := make(batch.Encoded, 0, 1024)
	var err error
	require.Zero(t, testing.AllocsPerRun(100, func() { scratch, err = m.encode(scratch, 0) }))
	require.NoError(t, err)
}
