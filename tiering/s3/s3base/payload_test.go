package s3base

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReleasedPayloadIsNotRead(t *testing.T) {
	payload, dst := NewPayload([]byte("ab")), make([]byte, 1)
	_, err := payload.Read(dst)
	require.NoError(t, err)
	payload.Release()
	_, err = payload.Read(dst)
	require.ErrorIs(t, err, errReleased)
	require.Equal(t, "a", string(dst))
}
