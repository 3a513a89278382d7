//go:build linux

package test

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOrderHoldsThroughFailuresAndAddedQueues(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		keys := strings.Fields("a b c d e f")
		s.run("topic create t --queues 2")
		s.run("group create t g --backoff 20ms --max-backoff 20ms")
		sendRound := func(round string) {
			for _, key := range keys {
				s.sendWords(key+round, "t --order-key "+key)
			}
		}
		const failFirstAttempts = `[ $SILT_MESSAGE_ATTEMPT -gt 1 ] && cat && echo`
		sendRound("1")
		sendRound("2")
		handled := s.run("recv t -g g --count 4 --exec", failFirstAttempts)
		s.run("topic update t --queues 7")
		sendRound("3")
		mishap()
		sendRound("4")
		handled += " " + s.run("recv t -g g --count 20 --exec", failFirstAttempts)

		rounds := map[string]string{}
		for body := range strings.FieldsSeq(handled) {
			rounds[body[:1]] += body[1:]
		}
		for _, key := range keys {
			require.Equal(t, "1234", rounds[key], key)
		}
		require.Len(t, s.topic("t").GetQueues(), 7)
	})
}

func TestAnOrderedGroupWaitsForItsStuckMessage(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.sendWords("a b c", "t")
		s.run("group create t g --max-attempts 2 --backoff 0")
		require.Equal(t, "a b b", s.recvAll("t -g g --ordered --exec", `body=$(cat); echo $body; [ $body != b ]`))
		mishap()
		require.Empty(t, s.recvAll("t -g g"))
		require.Equal(t, "b", texts(s.messages("stuck list t")))
		s.run("stuck dead-letter t --all")
		mishap()
		require.Equal(t, "c", s.recvAll("t -g g"))
		require.Equal(t, "b", texts(s.awaitDeadLetters("t", 1)))
	})
}

func TestAStuckKeyHoldsUpNoOther(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		behind := 1_000_000
		if testing.Short() {
			behind = 50_000
		}
		var backlog []byte
		for i := range behind + 1 {
			backlog = append(strconv.AppendInt(backlog, int64(i), 10), '\n')
		}
		s.cli(bytes.NewReader(backlog), nil, "send", "t", "--order-key", "stuck")
		s.sendWords("x1 x2", "t --order-key x")
		s.run("group create t g --max-attempts 1")
		require.Equal(t, "0 x1 x2", s.recvAll("t -g g --exec", `cat; echo; [ $SILT_MESSAGE_ORDER_KEY != stuck ]`))

		s.sendWords("y1 y2", "t --order-key y")
		mishap()
		require.Equal(t, "y1 y2", s.recvAll("t -g g"))
		require.Equal(t, behind+1, s.lag("t", "g"))
		require.Equal(t, "0", texts(s.messages("stuck list t")))

		s.run("stuck retry t --key stuck")
		drained := s.cliOutput("recv", "t", "-g", "g", "--count", fmt.Sprint(behind/2))
		mishap()
		drained += s.cliOutput("recv", "t", "-g", "g", "--idle", "50ms")
		require.Equal(t, len(backlog), len(drained))
		require.True(t, string(backlog) == drained, "the key's messages came out of order")
		require.Zero(t, s.lag("t", "g"))
	})
}
