//go:build linux

package test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
)

func TestFiltersAndTheirLag(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.sendWords("a1 a2", "t --tag A --prop n=1")
		s.sendWords("lower", "t --tag a --prop n=7")
		s.sendWords("bare", "t")
		s.sendWords("b1 b2", "t --tag B --prop n=12")
		require.Equal(t, "a1", s.run("recv t -g tags --count 1 --filter A||B"))
		s.run("group create t sql --sql", "NOT (n < 5)")

		mishap()
		for _, name := range []string{"tags", "sql"} {
			await(t, "the lag is counted", func() bool { return s.group("t", name).GetUncounted() == 0 })
			require.Equal(t, 3, s.lag("t", name))
		}
		require.Equal(t, "a2 b1 b2", s.recvAll("t -g tags"))
		require.Equal(t, "lower b1 b2", s.recvAll("t -g sql"))

		s.background("recv t -g tags")
		await(t, "the member has joined", func() bool { return s.group("t", "tags").GetMembers() == 1 })
		s.requireFailure(`"A || B"`, "recv t -g tags --filter C --idle 50ms")
	})
}

func TestColdBlocksWithoutTheTagAreNotFetched(t *testing.T) {
	t.Parallel()
	const run = 8 * 1024
	s := startServer(t, directoryStore(t), "--hot-bytes", "0", "--segment-bytes", "8MiB")
	common := make([]client.Message, run)
	for _, rare := range []string{"first", "second", "third"} {
		for i := range common {
			common[i] = client.Message{Tag: "common", Body: bodyAt(rare, i)}
		}
		_, err := s.sdk.SendBatch(bounded(t), "t", common)
		require.NoError(t, err)
		s.sendWords(rare, "t --tag rare")
	}
	s.keepOnlyTheBucket()
	const stored = 3 * run * bodyBytes

	require.Empty(t, s.recvAll("t -g absent --filter absent"))
	require.Less(t, s.status().GetColdReadBytes(), uint64(stored/100))
	require.Equal(t, "first second third", s.recvAll("t -g rare --filter rare"))
	require.Less(t, s.status().GetColdReadBytes(), uint64(stored/5))

	// No index answers this one.
	require.Empty(t, s.recvAll("t -g sql --sql n=1"))
	require.Greater(t, s.status().GetColdReadBytes(), uint64(stored))
}
