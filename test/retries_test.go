//go:build linux

package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/client"
)

func TestAttemptsDeadLettersAndRedrive(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		const fail = `echo $(cat)$SILT_MESSAGE_ATTEMPT; echo broken >&2; exit 3`
		s.sendWords("a b", "t --dedup-id m")
		s.run("group create t other --from latest")
		s.run("group create t g --max-attempts 2 --backoff 1h")
		require.Equal(t, "a1 b1", s.recvAll("t -g g --exec", fail))
		mishap()
		require.Empty(t, s.recvAll("t -g g"), "the back-off should hold")
		require.EqualValues(t, 2, s.group("t", "g").GetRetrying())

		s.run("group update t g --backoff 0")
		s.run("group seek t g earliest")
		require.ElementsMatch(t, strings.Fields("a1 b1 a2 b2"), strings.Fields(s.recvAll("t -g g --exec", fail)))
		mishap()
		letters := s.awaitDeadLetters("t", 2)
		require.Equal(t, "a b", texts(letters))
		require.Equal(t, "{failed exit status 3: broken t g 2}", fmt.Sprint(letters[0].DeadLetter))
		s.run("dlq purge t --id m")
		s.run("dlq redrive t")

		mishap()
		require.Empty(t, s.messages("dlq list t"))
		redriven := s.messages("recv t -g g --idle 50ms")
		require.Equal(t, "b", texts(redriven))
		require.Equal(t, []any{"m#2", 1}, []any{redriven[0].ID, redriven[0].Attempt})
		require.Empty(t, s.recvAll("t -g other"))
	})
}

// largestMessage is at the limits of the body, the labels, their numbers and their total size.
func largestMessage(t *testing.T) client.Message {
	label := func(i int) string { return fmt.Sprintf("%0*d", batch.MaxLabelBytes, i) }
	attributes := batch.Attributes{ID: label(0), Tag: label(1), DedupID: label(2), OrderKey: label(3), Properties: map[string]any{}}
	for i := range batch.MaxKeys {
		attributes.Keys = append(attributes.Keys, label(i))
	}
	for i := range batch.MaxProperties {
		attributes.Properties[fmt.Sprint("p", i)] = "v"
	}
	var encoded batch.Encoded
	for filler := 20 * kib; len(encoded) < batch.MaxAttributeBytes; filler += batch.MaxAttributeBytes - len(encoded) {
		attributes.Properties["p0"] = strings.Repeat("x", filler)
		var err error
		encoded, err = attributes.Encode(nil)
		require.NoError(t, err)
	}
	message := client.Message{
		ID: attributes.ID, Tag: attributes.Tag, DedupID: attributes.DedupID, OrderKey: attributes.OrderKey, Keys: attributes.Keys, Properties: attributes.Properties,
	}
	for i := range batch.DefaultMaxBodyBytes / bodyBytes {
		message.Body = append(message.Body, bodyAt("largest", i)...)
	}
	return message
}

func TestTheLargestMessageIsRetriedDeadLetteredAndRedrivenIntact(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		sent := largestMessage(t)
		receive := func(topic, group string) client.Delivery {
			deliveries, err := s.sdk.Receive(bounded(t), topic, group, client.WithWait(patience/2))
			require.NoError(t, err)
			require.Len(t, deliveries, 1)
			d := deliveries[0]
			require.True(t, bytes.Equal(sent.Body, d.Body), "the body changed")
			require.Equal(t,
				[]any{sent.ID, sent.Tag, sent.DedupID, sent.OrderKey, sent.Keys, sent.Properties},
				[]any{d.ID(), d.Tag(), d.DedupID(), d.OrderKey(), d.Keys(), d.Properties()})
			return d
		}
		topic, group := strings.Repeat("t", 255), strings.Repeat("g", 255)
		_, err := s.sdk.Send(bounded(t), topic, sent)
		require.NoError(t, err)
		s.run("group create --max-attempts 2 --backoff 10ms --dead-letter-ordered", topic, group)
		longError := errors.New(strings.Repeat("e", 2*kib))

		// The second time round, it is a redriven message that dies.
		for round := range 2 {
			for attempt := 1; attempt <= 2; attempt++ {
				delivery := receive(topic, group)
				require.Equal(t, attempt, delivery.Attempt())
				require.NoError(t, s.sdk.Retry(bounded(t), longError, delivery))
				mishap()
			}
			require.Len(t, s.awaitDeadLetters(topic, 1), 1)
			letter := receive(s.group(topic, group).GetSettings().GetDeadLetterTopic(), "audit")
			require.Equal(t, longError.Error()[:kib], letter.DeadLetter().GetError())
			require.NoError(t, s.sdk.Ack(bounded(t), letter))
			require.JSONEq(t, `{"redriven":1}`, s.run("dlq redrive --json", topic), "round %d", round)
		}
		mishap()
		require.NoError(t, s.sdk.Ack(bounded(t), receive(topic, group)))
		require.Zero(t, s.lag(topic, group))
	})
}

const (
	// With this variable set to a server's URL, the test binary is a consumer that poison kills.
	beFragileConsumer = "TEST_BE_FRAGILE_CONSUMER"
	poison            = "poison"
)

// consumeUntilPoisoned prefetches as any program on the SDK does, and prints the bodies that it handles.
func consumeUntilPoisoned(url string) error {
	sdk, err := client.New(url)
	if err != nil {
		return err
	}
	return sdk.Consume(context.Background(), "t", "g", func(_ context.Context, delivery *client.Delivery) error {
		if string(delivery.Body) == poison {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
		_, err := fmt.Printf("%s\n", delivery.Body)
		return err
	})
}

func TestOnlyTheMessageThatKillsItsConsumerIsDeadLettered(t *testing.T) {
	forEachMishap(t, func(t *testing.T, s *server, mishap func()) {
		var harmless []string
		for i := range 200 {
			harmless = append(harmless, fmt.Sprintf("m%03d", i))
		}
		s.sendWords(strings.Join(slices.Insert(slices.Clone(harmless), 100, poison), " "), "t")
		s.run("group create t g --max-attempts 3 --backoff 10ms")
		self, err := os.Executable()
		require.NoError(t, err)

		var handled strings.Builder
		for deaths := 0; s.lag("t", "g") > 0; deaths++ {
			require.Less(t, deaths, 20, "the poison is never given up")
			if deaths == 2 {
				mishap()
			}
			alive, died := context.WithCancel(bounded(t))
			consumer := command(alive, self)
			consumer.Env, consumer.Stdout = append(consumer.Env, beFragileConsumer+"="+s.url()), &handled
			require.NoError(t, consumer.Start())
			exited := make(chan struct{})
			go func() {
				defer close(exited)
				defer died()
				_ = consumer.Wait() // it ends only by being killed
			}()
			await(t, "the consumer has died, or has finished", func() bool { return alive.Err() != nil || s.lag("t", "g") == 0 })
			died()
			<-exited
		}

		letters := s.awaitDeadLetters("t", 1)
		require.Equal(t, poison, texts(letters))
		require.Equal(t, "abandoned", letters[0].DeadLetter.Cause)
		require.Equal(t, harmless, slices.Compact(slices.Sorted(strings.FieldsSeq(handled.String()))))
	})
}

func TestAKilledConsumerGivesItsMessageBackAtOnce(t *testing.T) {
	t.Parallel()
	s := startServer(t, nil)
	s.sendWords("a", "t")
	killed := command(bounded(t), siltProgram, "recv", "t", "-g", "g", "--lease", "12h", "--exec", "kill -9 $PPID", "--server", s.url())
	require.EqualError(t, killed.Run(), "signal: killed")
	again := s.messages("recv t -g g --count 1")[0]
	require.Equal(t, []any{"a", 2}, []any{again.Text, again.Attempt})
}
