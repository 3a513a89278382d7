package catalog_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/refusal"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	"github.com/siltmq/silt/services/internal/catalog"
)

func TestCheckName(t *testing.T) {
	for _, name := range []string{"orders", "订单", "Ünïcode", "a/b", "..", "%RETRY%g", "two words", "می\u200cخواهم", "📦", strings.Repeat("x", 255)} {
		require.NoError(t, catalog.CheckName("topic", name), name)
	}
	for name, cause := range map[string]string{
		"": "empty", "a\x00b": "control", "a\nb": "control", "a\r": "control", "\x1b[2J": "control", "\uFEFForders": "control", "a\u202eb": "control",
		"\u00a0a": "white space", "a\u3000": "white space", "\xff": "UTF-8", "a\uFFFD": "UTF-8", strings.Repeat("订", 86): "limit of 255 bytes",
	} {
		err := catalog.CheckName("topic", name)
		require.ErrorContains(t, err, cause, name)
		require.True(t, refusal.Is(err))
	}
}

func TestDeletingATopicTakesItsGroupsAndKeepsItsID(t *testing.T) {
	state := catalog.NewState(nil)
	for id, name := range []string{"b", "a"} {
		state.Apply(&catalog.Change{Change: &clusterv1.CatalogChange_PutTopic{PutTopic: &catalog.Topic{Id: uint64(id + 1), Namespace: "n", Name: name}}})
		state.Apply(&catalog.Change{Change: &clusterv1.CatalogChange_PutGroup{PutGroup: &catalog.Group{Id: uint64(id + 10), TopicId: uint64(id + 1), Name: "g"}}})
	}
	tombstone := &clusterv1.Tombstone{Entry: &clusterv1.Tombstone_TopicId{TopicId: 2}}
	state.Apply(&catalog.Change{Change: &clusterv1.CatalogChange_Delete{Delete: tombstone}})

	restored := catalog.NewState(state.Snapshot())
	require.True(t, proto.Equal(state.Snapshot(), restored.Snapshot()))
	require.Nil(t, restored.Topic("n", "a"))
	require.Nil(t, restored.GroupByID(11))
	require.EqualValues(t, 10, restored.Group(1, "g").GetId())
	require.Len(t, slices.Collect(restored.Topics("n", "")), 1)
	require.Empty(t, slices.Collect(restored.Topics("m", "")))
	require.Equal(t, []uint64{2, 11}, []uint64{restored.LastTopicID, restored.LastGroupID})
	require.Len(t, restored.Snapshot().GetTombstones(), 1)

	restored.Apply(&catalog.Change{Change: &clusterv1.CatalogChange_Forget{Forget: tombstone}})
	require.Empty(t, restored.Snapshot().GetTombstones())
}

func TestOneChangeDeletesATopicWithItsHiddenTopics(t *testing.T) {
	state := catalog.NewState(&clusterv1.CatalogSnapshot{
		Topics: []*catalog.Topic{
			{Id: 1, Namespace: "n", Name: "gone"}, {Id: 2, Namespace: catalog.HalvesNamespace(1), Name: "p", ParentId: 1},
			{Id: 10, Namespace: "n", Name: "kept"}, {Id: 11, Namespace: catalog.HalvesNamespace(10), Name: "p", ParentId: 10},
		},
		Groups: []*catalog.Group{{Id: 1, TopicId: 2, Name: catalog.CheckGroupName}},
	})
	state.Apply(&catalog.Change{Change: &clusterv1.CatalogChange_Delete{Delete: &clusterv1.Tombstone{Entry: &clusterv1.Tombstone_TopicId{TopicId: 1}}}})

	var living, buried []uint64
	for _, topic := range state.AllTopics() {
		living = append(living, topic.GetId())
	}
	for _, tombstone := range state.Snapshot().GetTombstones() {
		buried = append(buried, tombstone.GetTopicId())
	}
	require.ElementsMatch(t, []uint64{10, 11}, living)
	require.Equal(t, []uint64{1, 2}, buried)
	require.Nil(t, state.GroupByID(1))
}
