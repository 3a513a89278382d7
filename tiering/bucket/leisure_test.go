package bucket_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/tiering/bucket"
)

func TestLeisureLastsOnlyWhileItIsGiven(t *testing.T) {
	require.False(t, bucket.IsUnhurried(t.Context()))
	unhurried := true
	ctx, cancel := context.WithCancel(bucket.WithLeisure(t.Context(), func() bool { return unhurried }))
	require.True(t, bucket.IsUnhurried(ctx))
	unhurried = false
	require.False(t, bucket.IsUnhurried(ctx))
	unhurried = true
	cancel()
	require.False(t, bucket.IsUnhurried(ctx))
}
