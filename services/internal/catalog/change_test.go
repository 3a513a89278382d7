package catalog_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/catalog"
)

func fromJSON[M proto.Message](t *testing.T, message M, text string) M {
	require.NoError(t, protojson.Unmarshal([]byte(text), message))
	return message
}

func requireJSON(t *testing.T, want string, got proto.Message) {
	t.Helper()
	require.JSONEq(t, want, protojson.Format(got))
}

func TestTopicSettingsShowWhatIsInForce(t *testing.T) {
	topic := catalog.NewTopic("n", "t", 0)
	requireJSON(t, `{"retention":"604800s","maxAge":"0s","maxBytes":"0","ttl":"0s","maxLength":"0","overflow":"OVERFLOW_REFUSE",
		"dedupWindow":"300s","checkAfter":"6s","checkInterval":"30s","maxChecks":15}`, catalog.TopicSettings(topic))

	const all = `{"retention":"0s","maxAge":"2s","maxBytes":"3","ttl":"4s","maxLength":"5","overflow":"OVERFLOW_DROP_OLDEST",
		"dedupWindow":"86400s","checkAfter":"0.100s","checkInterval":"43200s","maxChecks":1}`
	for _, change := range []string{all, `{}`} {
		require.NoError(t, catalog.SetTopicSettings(topic, fromJSON(t, &siltv1.TopicSettings{}, change)))
		requireJSON(t, all, catalog.TopicSettings(topic))
	}
}

func TestGroupSettingsShowWhatIsInForce(t *testing.T) {
	topic, group := catalog.NewTopic("n", "t", 1), catalog.NewGroup(1, "g")
	const defaults = `{"lease":"30s","filter":{},"ordered":false,"maxAttempts":16,"backoff":"1s","maxBackoff":"600s",
		"deadLetterTopic":"t.g.dlq","deadLetterOrdered":false,"deadLetterDropped":false,"paused":false,"idleExpiry":"0s"}`
	requireJSON(t, defaults, catalog.GroupSettings(topic, group))

	const all = `{"lease":"1s","filter":{"tags":"A || B","sql":"a > 1"},"ordered":true,"maxAttempts":0,"backoff":"0s","maxBackoff":"43200s",
		"deadLetterTopic":"d","deadLetterOrdered":true,"deadLetterDropped":true,"paused":true,"idleExpiry":"0.100s"}`
	for _, step := range [][2]string{
		{all, all}, {`{}`, all}, {`{"filter":{"tags":"B||A|| B","sql":" a > 1\n"}}`, all},
		{strings.Replace(defaults, "t.g.dlq", "", 1), defaults},
	} {
		require.NoError(t, catalog.SetGroupSettings(group, fromJSON(t, &siltv1.GroupSettings{}, step[0])))
		requireJSON(t, step[1], catalog.GroupSettings(topic, group))
	}
}

func TestSettingsPastTheirLimitsAreRefusedByName(t *testing.T) {
	for settings, cause := range map[string]string{
		`{"ttl":"-1s"}`: "ttl", `{"ttl":"315576000000s"}`: "ttl", `{"overflow":3}`: "overflow 3", `{"maxChecks":0}`: "checks",
		`{"dedupWindow":"0s"}`: "deduplication window", `{"dedupWindow":"-1s"}`: "deduplication window", `{"dedupWindow":"86401s"}`: "24h",
		`{"checkAfter":"0.099s"}`: "first check", `{"checkAfter":"43201s"}`: "12h", `{"checkInterval":"0s"}`: "check interval",
	} {
		err := catalog.SetTopicSettings(catalog.NewTopic("n", "t", 1), fromJSON(t, &siltv1.TopicSettings{}, settings))
		require.ErrorIs(t, err, refusal.Invalid, settings)
		require.ErrorContains(t, err, cause)
	}
	for settings, cause := range map[string]string{
		`{"lease":"0s"}`: "lease", `{"backoff":"-1s"}`: "back-off", `{"maxBackoff":"43201s"}`: "longest back-off",
		`{"idleExpiry":"0.099s"}`: "idle expiry", `{"idleExpiry":"-1s"}`: "idle expiry", `{"filter":{"sql":"a >"}}`: "column",
		`{"deadLetterTopic":"t"}`: "its own group", `{"deadLetterTopic":"a\nb"}`: "dead-letter topic name",
	} {
		group := catalog.NewGroup(1, "g")
		err := catalog.SetGroupSettings(group, fromJSON(t, &siltv1.GroupSettings{}, settings))
		if err == nil {
			err = catalog.CheckGroup(catalog.NewTopic("n", "t", 1), group)
		}
		require.ErrorIs(t, err, refusal.Invalid, settings)
		require.ErrorContains(t, err, cause)
	}
}

func TestTheLongestBackoffBoundsTheFirst(t *testing.T) {
	for settings, want := range map[string][2]time.Duration{
		`{"backoff":"3600s"}`: {time.Hour, time.Hour}, `{"maxBackoff":"0.500s"}`: {time.Second / 2, time.Second / 2},
	} {
		group := catalog.NewGroup(1, "g")
		require.NoError(t, catalog.SetGroupSettings(group, fromJSON(t, &siltv1.GroupSettings{}, settings)))
		first, longest, _ := catalog.Retries(group)
		require.Equal(t, want, [2]time.Duration{first, longest})
	}
}

func TestAddedQueuesTakeNoKeys(t *testing.T) {
	topic := catalog.NewTopic("n", "t", 2)
	for _, queues := range []uint32{2, 5, 9} {
		require.NoError(t, catalog.AddQueues(topic, queues))
		require.Equal(t, []uint32{queues, 2}, []uint32{topic.GetQueues(), catalog.KeyQueues(topic)})
	}
	require.ErrorContains(t, catalog.AddQueues(topic, 8), "cannot be removed")
}

func TestLongNamesGetDistinctValidDeadLetterTopics(t *testing.T) {
	topic, seen := catalog.NewTopic("n", strings.Repeat("订", 85), 1), map[string]bool{}
	for _, name := range []string{"a", "b", strings.Repeat("x", 255)} {
		group := catalog.NewGroup(1, name)
		require.NoError(t, catalog.CheckGroup(topic, group))
		seen[catalog.DeadLetterTopic(topic, group)] = true
	}
	require.Len(t, seen, 3)
}
