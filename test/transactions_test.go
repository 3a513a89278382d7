//go:build linux

package test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTransactionsAreDecidedOnce(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		s.run("topic create t --check-after 100ms --check-interval 100ms --max-checks 2")
		ids := s.sendWords("early-yes early-no late-yes late-no commit rollback unsure", "t --transaction shop")
		s.run("tx commit", ids[0])
		s.run("tx rollback", ids[1])

		mishap()
		require.Equal(t, "early-yes", s.run("read t"))
		s.run("tx commit", ids[0], ids[2])
		s.run("tx rollback", ids[1], ids[3])
		s.requireFailure("committed", "tx rollback", ids[0])
		s.requireFailure("rolled back", "tx commit", ids[1])
		s.background("tx answer t shop --exec cat")
		await(t, "the checks are over", func() bool {
			topic := s.topic("t")
			return topic.GetOpenTransactions() == 1 && topic.GetParkedTransactions() == 1
		})

		mishap()
		parked := s.messages("tx list t --parked")
		require.Equal(t, "unsure", texts(parked))
		s.run("tx commit", parked[0].Transaction)
		require.Equal(t, "early-yes late-yes commit unsure", s.recvAll("t -g g"))
		require.Empty(t, s.messages("tx list t"))
	})
}

func TestFeaturesCombineOnOneTopicInMinIO(t *testing.T) {
	t.Parallel()
	s := startServer(t, httpStore(t, sharedMinIO(t)), "--hot-bytes", "0")
	bothMishaps := func() {
		s.killAndStart()
		s.keepOnlyTheBucket()
	}
	s.run("topic create t --queues 3")
	s.run("group create t g --filter paid --sql total>100 --backoff 20ms")
	const wanted = "t --order-key k --tag paid --prop total=250 "
	s.sendWords("now1 now2", wanted)
	halves := s.sendWords("kept dropped", wanted+"--transaction shop")
	cheap := s.sendWords("cheap", "t --order-key k --tag paid --prop total=5 --transaction shop")
	unpaid := s.sendWords("unpaid", "t --order-key k --tag open --prop total=250 --transaction shop")
	delayedHalf := s.sendWords("last", wanted+"--transaction shop --delay 1500ms")

	bothMishaps()
	s.run("tx rollback", halves[1])
	s.run("tx commit", cheap[0], halves[0], unpaid[0])
	due := time.Now().Add(time.Second)
	s.sendWords("due1 due2 due3", wanted+"--at "+due.Format(time.RFC3339Nano))
	s.run("tx commit", delayedHalf[0])

	bothMishaps()
	const onSecondAttempt = `[ $SILT_MESSAGE_ATTEMPT -gt 1 ] && cat && printf ' '`
	require.Equal(t, "now1 now2 kept due1 due2 due3 last", s.run("recv t -g g --count 7 --exec", onSecondAttempt))
	require.Empty(t, s.recvAll("t -g g"))
	require.Positive(t, s.status().GetColdReadBytes())
	stored := s.messages("read t")
	require.Equal(t, "now1 now2 cheap kept unpaid due1 due2 due3 last", texts(stored))
	require.False(t, stored[5].Time.Before(due))
}
