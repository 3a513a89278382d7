package frontend_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func TestTopicSettings(t *testing.T) {
	eachProtocol(t, func(t *testing.T, a *api) {
		request := &siltv1.CreateTopicRequest{Name: "t", Queues: 2, Settings: &siltv1.TopicSettings{MaxBytes: new(uint64(1 << 30))}}
		created := must(a.CreateTopic(t.Context(), request))(t).GetTopic()
		require.Len(t, created.GetQueues(), 2)
		require.Equal(t, 7*24*time.Hour, created.GetSettings().GetRetention().AsDuration())
		_, err := a.CreateTopic(t.Context(), request)
		requireRefusal(t, err, refusal.AlreadyExists, `"t"`)
		_, err = a.CreateTopic(t.Context(), &siltv1.CreateTopicRequest{Name: "wide", Queues: 1025})
		requireRefusal(t, err, refusal.TooLarge, "1024")

		update := &siltv1.UpdateTopicRequest{Name: "t", Settings: &siltv1.TopicSettings{MaxAge: durationpb.New(-time.Hour)}}
		_, err = a.UpdateTopic(t.Context(), update)
		requireRefusal(t, err, refusal.Invalid, "negative")
		update.Settings.MaxAge = durationpb.New(time.Hour)
		must(a.UpdateTopic(t.Context(), update))(t)
		a.send("t", 0, 3)

		topic := must(a.GetTopic(t.Context(), &siltv1.GetTopicRequest{Name: "t"}))(t).GetTopic()
		require.Equal(t, time.Hour, topic.GetSettings().GetMaxAge().AsDuration())
		require.EqualValues(t, 1<<30, topic.GetSettings().GetMaxBytes())
		require.EqualValues(t, 3, topic.GetMessages())
	})
}

func TestGroupSettings(t *testing.T) {
	a := start(t, connect.WithGRPC())
	a.send("t", 0, 1)
	_, err := a.CreateGroup(t.Context(), &siltv1.CreateGroupRequest{Topic: "t", Name: "g", Settings: &siltv1.GroupSettings{Lease: durationpb.New(0)}})
	requireRefusal(t, err, refusal.Invalid, "100ms")
	require.EqualValues(t, 1, must(a.CreateGroup(t.Context(), &siltv1.CreateGroupRequest{Topic: "t", Name: "g"}))(t).GetGroup().GetLag())
	must(a.UpdateGroup(t.Context(), &siltv1.UpdateGroupRequest{Topic: "t", Name: "g", Settings: &siltv1.GroupSettings{Lease: durationpb.New(100 * time.Millisecond)}}))(t)

	request := &siltv1.ReceiveRequest{Topic: "t", Group: "g", Wait: durationpb.New(20 * time.Second)}
	for attempt := range uint32(2) {
		got := must(a.Receive(t.Context(), request))(t).GetMessages()
		require.Len(t, got, 1)
		require.Equal(t, attempt+1, got[0].GetAttempt())
	}
}

func TestATopicIsUsableOnceItCanBeFound(t *testing.T) {
	a := start(t, connect.WithGRPC())
	var working errgroup.Group
	for range 4 {
		working.Go(func() error {
			for i := 0; i < 100; {
				_, err := a.GetTopic(t.Context(), &siltv1.GetTopicRequest{Name: strconv.Itoa(i)})
				if err == nil {
					i++
				} else if !strings.Contains(err.Error(), "there is no topic") {
					return err
				}
			}
			return nil
		})
	}
	for i := range 100 {
		a.send(strconv.Itoa(i), 0, 1)
	}
	require.NoError(t, working.Wait())
}

func TestListingsArePagedInOrder(t *testing.T) {
	a := start(t, connect.WithGRPC())
	var wantTopics, wantGroups []string
	var creating errgroup.Group
	for i := range 25 {
		topic := fmt.Sprintf("t%02d", i)
		wantTopics = append(wantTopics, topic)
		for _, group := range []string{"a", "b", "a"} { // racing to create the same entry is no error
			creating.Go(func() error {
				_, err := a.Receive(t.Context(), &siltv1.ReceiveRequest{Topic: topic, Group: group})
				return err
			})
		}
		wantGroups = append(wantGroups, topic+"/a", topic+"/b")
	}
	require.NoError(t, creating.Wait())
	a.send("other", 0, 1)
	a.send("u", 0, 1)

	var topics, groups []string
	for request := (&siltv1.ListTopicsRequest{Prefix: "t", PageSize: 5}); topics == nil || request.GetPageToken() != ""; {
		page := must(a.ListTopics(t.Context(), request))(t)
		require.Len(t, page.GetTopics(), 5)
		for _, topic := range page.GetTopics() {
			topics = append(topics, topic.GetName())
		}
		request.PageToken = page.GetNextPageToken()
	}
	for request := (&siltv1.ListGroupsRequest{PageSize: 7}); groups == nil || request.GetPageToken() != ""; {
		page := must(a.ListGroups(t.Context(), request))(t)
		require.NotEmpty(t, page.GetGroups())
		for _, group := range page.GetGroups() {
			groups = append(groups, group.GetTopic()+"/"+group.GetName())
		}
		request.PageToken = page.GetNextPageToken()
	}
	require.Equal(t, wantTopics, topics)
	require.Equal(t, wantGroups, groups)
	require.Len(t, must(a.ListGroups(t.Context(), &siltv1.ListGroupsRequest{Topic: "t03"}))(t).GetGroups(), 2)

	_, err := a.ListTopics(t.Context(), &siltv1.ListTopicsRequest{PageToken: "?"})
	requireRefusal(t, err, refusal.Invalid, "page token")
}
