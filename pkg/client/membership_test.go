package client_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

func groupsOf(t *testing.T, c *client.Client, name string) []*siltv1.Group {
	response, err := c.Admin().ListGroups(testContext(t), &siltv1.ListGroupsRequest{Topic: name})
	require.NoError(t, err)
	return response.GetGroups()
}

func TestFiltersSelectMessages(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	for i, tag := range []string{"A", "B", "C", "A", "B", "C"} {
		send(t, c, client.Message{Body: numbered(i, 0).Body, Tag: tag, Properties: map[string]any{"n": i}})
	}
	require.Equal(t, []int{3, 4}, numbersOf(takeAtLeast(t, subscribe(t, c, client.WithTags("A || B"), client.WithSQL("n > 2")), 2)))
	deliveries, err := c.Receive(ctx, topic, "audit", client.WithSQL("n > 2"), client.WithTags("C"), client.WithWait(longWait))
	require.NoError(t, err)
	require.Equal(t, []int{5}, numbersOf(deliveries))
}

func TestRefusalToJoinHasTheServersReason(t *testing.T) {
	ctx, c := testContext(t), silttest.Start(t).Client()
	member := subscribe(t, c, client.WithTags("A"))
	for _, test := range []struct {
		option client.LeaseOption
		kind   error
		text   string
	}{
		{client.WithTags("B"), client.ErrConflict, `tags "A"`},
		{client.Ordered(), client.ErrConflict, "ordered"},
		{client.WithSQL("n >"), client.ErrInvalid, "column 4"},
	} {
		_, subscribing := c.Subscribe(ctx, topic, group, test.option)
		_, receiving := c.Receive(ctx, topic, group, test.option)
		for _, err := range []error{subscribing, receiving, c.Consume(ctx, topic, group, nil, test.option)} {
			require.ErrorIs(t, err, test.kind)
			require.ErrorContains(t, err, test.text)
		}
	}
	require.NoError(t, subscribe(t, c).Close(), "a member with no filter takes the group's")
	require.NoError(t, member.Close())
	subscribe(t, c, client.WithTags("B"))
}

func TestBroadcastConsumersEachGetEverything(t *testing.T) {
	server := silttest.Start(t)
	p, c := startProxy(t, server), server.Client()
	sendNumbers(t, c, -5, 0, 0)
	anonymous := client.Broadcast("")
	members := []*client.Subscription{
		subscribe(t, c, client.Broadcast("left"), client.WithIdleExpiry(2*time.Hour)), subscribe(t, c, anonymous), subscribe(t, connect(t, p.address()), anonymous),
	}
	require.Empty(t, receive(t, c, anonymous))

	p.cut(refusing)
	sendNumbers(t, c, 0, 3, 0)
	p.set(forwarding)
	for _, member := range members {
		taken := takeAtLeast(t, member, 3)
		require.Equal(t, numbers(0, 3), numbersOf(taken))
		member.Ack(taken[0])
		require.NoError(t, member.Close())
	}
	require.Equal(t, []int{0}, numbersOf(receive(t, c, anonymous, client.WithWait(longWait))))
	require.Len(t, groupsOf(t, c, topic), 2, "the made-up names of subscriptions end with them")
	require.Equal(t, []int{1, 2}, numbersOf(takeAtLeast(t, subscribe(t, c, client.Broadcast("left")), 2)))
}

func TestSeekDropsWhatIsPrefetched(t *testing.T) {
	c := silttest.Start(t).Client()
	sendNumbers(t, c, 0, 100, 0)
	consumer := startStepper(t, c)
	require.Equal(t, 0, numberOf(next(t, consumer.begun).Body))
	waitForGroup(t, c, 100, 16)

	_, err := c.Admin().Seek(testContext(t), &siltv1.SeekRequest{Topic: topic, Name: group, To: &siltv1.Selection{Start: &siltv1.Selection_Offset{Offset: 90}}})
	require.NoError(t, err)
	waitForGroup(t, c, 10, 10) // only a member that has dropped its buffer has room for them
	for _, number := range numbers(90, 100) {
		consumer.verdicts <- nil
		require.Equal(t, number, numberOf(next(t, consumer.begun).Body))
	}
}

func TestAcksDoNotWaitForEarlierOnesToBeConfirmed(t *testing.T) {
	server := silttest.Start(t)
	p, c := startProxy(t, server), server.Client()
	sendNumbers(t, c, 0, 11, 0)
	consumer := startStepper(t, connect(t, p.address()), client.WithLease(time.Hour))
	next(t, consumer.begun)
	p.set(losingReplies)
	for left := uint64(10); left > 0; left-- {
		consumer.verdicts <- nil
		require.False(t, next(t, consumer.begun).Redelivered())
		waitForGroup(t, c, left, left)
	}
	p.cut(forwarding)
}
