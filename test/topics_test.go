//go:build linux

package test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDeduplication(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.run("topic create t --queues 4")
		s.sendWords("a b c", "t --dedup-id job")
		s.run("topic update t --queues 9")
		mishap()
		s.sendWords("a b c d", "t --dedup-id job")
		require.JSONEq(t, `{"id":"job#4","duplicate":true}`, s.run("send t again --dedup-id job#4 --json"))
		require.EqualValues(t, 4, s.topic("t").GetMessages())
	})
}

func TestPriorities(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.sendWords("low1 low2", "t")
		s.sendWords("high1 high2", "t --priority 200")
		s.sendWords("middle", "t --priority 5")
		require.Equal(t, "high1", s.run("recv t -g g --count 1"))
		mishap()
		require.Equal(t, "high2 middle low1 low2", s.recvAll("t -g g"))
	})
}

func TestExpiry(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.run("topic create brief --ttl 1ms")
		s.sendWords("gone", "brief --ttl 1h")
		s.sendWords("stale", "t --ttl 1ms")
		s.sendWords("fresh", "t --ttl 1h")
		s.run("group create t g --dead-letter-dropped")
		mishap()
		require.Empty(t, s.recvAll("brief -g g"))
		require.Equal(t, "fresh", s.recvAll("t -g g"))
		letters := s.awaitDeadLetters("t", 1)
		require.Equal(t, []string{"stale", "expired"}, []string{texts(letters), letters[0].DeadLetter.Cause})
	})
}

func TestLengthLimits(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		for _, topic := range []string{"refuse", "drop-oldest"} {
			s.run("topic create --max-length 3 --overflow", topic, topic)
			s.run("group create --dead-letter-dropped", topic, "g")
			s.sendWords("a b c", topic)
		}
		mishap()
		s.requireFailure("limit", "send refuse d")
		s.sendWords("d e", "drop-oldest")
		require.Equal(t, "a b", texts(s.awaitDeadLetters("drop-oldest", 2)))
		mishap()
		require.Equal(t, "c d e", s.recvAll("drop-oldest -g g"))
		require.Equal(t, "a b c", s.recvAll("refuse -g g"))
		s.sendWords("d", "refuse")
	})
}

func TestBroadcastPositions(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.sendWords("before", "t")
		require.Empty(t, s.recvAll("t -g g --broadcast one"))
		require.Empty(t, s.recvAll("t -g g --broadcast two"))
		require.Empty(t, s.recvAll("t -g g --broadcast brief --idle-expiry 1s"))
		s.sendWords("a b", "t")
		require.Equal(t, "a", s.run("recv t -g g --broadcast one --count 1"))
		mishap()
		require.Equal(t, "b", s.recvAll("t -g g --broadcast one"))
		require.Equal(t, "a b", s.recvAll("t -g g --broadcast two"))
		await(t, "the idle consumer's group has expired", func() bool { return s.topic("t").GetGroups() == 2 })
	})
}

func TestRequestsAreAnsweredAfterAMishap(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.run("topic create t")
		reply := s.background("request t hello --wait 1m")
		await(t, "the request is stored", func() bool { return s.topic("t").GetMessages() == 1 })
		mishap()
		s.run("recv t -g g --count 1 --reply --exec", "tr a-z A-Z")
		var text string
		_, err := fmt.Fscanln(reply, &text)
		require.NoError(t, err)
		require.Equal(t, "HELLO", text)
	})
}

func TestSeekAndPause(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.sendWords("a b", "t")
		between := instant()
		s.sendWords("c d", "t")
		require.Equal(t, "a b c d", s.recvAll("t -g g"))
		s.run("group seek t g 1")
		s.run("group pause t g")
		mishap()
		require.Empty(t, s.recvAll("t -g g"))
		s.run("group resume t g")
		require.Equal(t, "b c d", s.recvAll("t -g g"))

		live := s.background("recv t -g g")
		await(t, "the member has joined", func() bool { return s.group("t", "g").GetMembers() == 1 })
		s.run("group seek t g", between.Format("2006-01-02T15:04:05.000000Z07:00"))
		var first, second string
		_, err := fmt.Fscan(live, &first, &second)
		require.NoError(t, err)
		require.Equal(t, "c d", first+" "+second)
	})
}

func TestLookupGivesEachGroupsFate(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.send("t", 0, 100)
		sent := s.messages("send t needle --key order-1 --order-key customer --tag A")[0]
		s.run("group create t dead --filter A --max-attempts 1 --dead-letter-ordered")
		s.run("group create t retrying --filter A --backoff 1h")
		s.run("group create t stuck --filter A --max-attempts 1")
		for _, group := range []string{"dead", "retrying", "stuck"} {
			s.recvAll("t --exec false -g " + group)
		}
		require.Equal(t, "needle", s.recvAll("t -g acked --filter A"))
		s.recvAll("t -g filtered --filter B")
		s.run("group create t skipped --from latest")
		s.run("group create t waiting")
		s.awaitDeadLetters("t", 1)

		mishap()
		for _, by := range []string{"t --id " + sent.ID, "t --key order-1", "t --key customer", "t --offset 100", "--position " + sent.Position} {
			found := s.messages("lookup " + by)
			require.Equal(t, "needle", texts(found), by)
			require.Equal(t, "[{acked acked} {dead dead-lettered} {filtered filtered} {retrying retrying} {skipped skipped} {stuck stuck} {waiting waiting}]",
				fmt.Sprint(found[0].Fates), by)
		}
		s.requireFailure("found no such message", "lookup t --key order-2")
	})
}
