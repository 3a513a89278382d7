package buckettest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/tiering/bucket"
	"github.com/siltmq/silt/tiering/buckettest"
)

func TestMemoryContract(t *testing.T) {
	buckettest.Run(t, func(*testing.T) bucket.Bucket { return buckettest.NewMemory() })
}

func TestHealthyFaultyContract(t *testing.T) {
	buckettest.Run(t, func(*testing.T) bucket.Bucket { return buckettest.NewFaulty(buckettest.NewMemory()) })
}

func TestCloneIsIndependent(t *testing.T) {
	original := buckettest.NewMemory()
	original.Put("a", []byte{0, 0})
	original.Put("b", nil)
	clone := original.Clone()
	clone.FlipBit("a", 9)
	clone.Remove("b")
	require.Equal(t, []byte{0, 2}, clone.Object("a"))
	require.Equal(t, []string{"a"}, clone.Keys())
	require.Equal(t, []byte{0, 0}, original.Object("a"))
	require.Equal(t, []string{"a", "b"}, original.Keys())
}

func TestFailedRequestsLandOnlyWhenAsked(t *testing.T) {
	memory := buckettest.NewMemory()
	faulty := buckettest.NewFaulty(memory)
	faulty.Down()
	buckettest.RequireUnreachable(t.Context(), t, faulty)
	require.Empty(t, memory.Keys())

	faulty.LoseWriteAnswers()
	_, err := faulty.Create(t.Context(), "a", nil)
	require.ErrorIs(t, err, buckettest.ErrInjected)
	require.Equal(t, []string{"a"}, buckettest.Keys(t, faulty, "", ""))
	require.Equal(t, 3, faulty.Count(buckettest.Create, buckettest.Delete))
	require.Equal(t, 8, faulty.Count())

	var seen buckettest.Request
	faulty.SetHook(func(request buckettest.Request) buckettest.Fault {
		seen = request
		return buckettest.Fault{}
	})
	require.NoError(t, faulty.Delete(t.Context(), []string{"a"}))
	require.Equal(t, buckettest.Request{Kind: buckettest.Delete, Key: "a", Number: 9}, seen)
}

func TestHangAndSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		faulty := buckettest.NewFaulty(buckettest.NewMemory())
		faulty.Hang()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := faulty.Create(ctx, "a", nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		start := time.Now()
		time.AfterFunc(time.Hour, func() { faulty.Slow(time.Minute) })
		_, err = faulty.Create(t.Context(), "a", nil)
		require.NoError(t, err)
		require.Equal(t, time.Hour+time.Minute, time.Since(start))
	})
}
