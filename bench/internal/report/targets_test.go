package report

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (r *Results) give(key Key, metric Metric, values ...float64) {
	for _, value := range values {
		r.Record(key, Sample{metric: value}, nil)
	}
}

func (r *Results) target(t *testing.T, name string) Target {
	t.Helper()
	for _, target := range r.Targets() {
		if target.Name == name {
			return target
		}
	}
	require.FailNow(t, "no such target", name)
	return Target{}
}

func TestTargetsAgainstOneRow(t *testing.T) {
	for _, c := range []struct {
		name          string
		metric        Metric
		silt, against Key
		met, short    float64
	}{
		{"offload held back, produce 128 B", Rate, Key{SiltHeld, Produce, 128}, Key{KafkaFsync, Produce, 128}, 200, 199},
		{"offload held back, through 1024 B", Rate, Key{SiltHeld, Through, 1024}, Key{KafkaFsync, Through, 1024}, 150, 149},
		{"cli-send 128 B", Rate, Key{Silt, CLISend, 128}, Key{KafkaFsync, Produce, 128}, 50, 49},
		{"cli-recv 1024 B", Rate, Key{Silt, CLIRecv, 1024}, Key{KafkaFsync, Through, 1024}, 50, 49},
		{Ordered, Rate, Key{Silt, Ordered, 1024}, Key{Silt, Plain, 1024}, 50, 49},
		{Transactional, Rate, Key{Silt, Transactional, 1024}, Key{Silt, Plain, 1024}, 25, 24},
		{"cold replay", Bandwidth, Key{Silt, Replay, 1024}, Key{MinIO, Gets(1), 0}, 70, 69},
		{"hot sends during a replay", P99, Key{Silt, HotInReplay, 1024}, Key{Silt, HotAlone, 1024}, 200, 201},
	} {
		for verdict, value := range map[Verdict]float64{Met: c.met, Short: c.short} {
			var r Results
			r.give(c.against, c.metric, 1000, 100, 1)
			r.give(c.silt, c.metric, value)
			assert.Equal(t, verdict, r.target(t, c.name).Verdict, c.name)
			assert.InDelta(t, value/100, r.target(t, c.name).Ratio, 1e-9, c.name)
		}
	}
}

func TestDefaultsTargetTakesTheLowerBar(t *testing.T) {
	for _, c := range []struct {
		bareMiBs, factor, reference float64
		against                     string
		verdict                     Verdict
	}{
		{1000, 2, 200_000, "nats produce", Short},
		{400, 0.8, 409_600, "bare write-twice", Met},
	} {
		var r Results
		for _, peer := range peersButKafka {
			r.give(Key{peer, Produce, 1024}, Rate, map[bool]float64{true: 200_000, false: 10_000}[peer == NATS])
		}
		r.give(Key{Kafka, Produce, 1024}, Rate, 9e9)
		r.give(Key{Bare, WriteTwice, 0}, Bandwidth, c.bareMiBs)
		r.give(Key{Silt, Produce, 1024}, Rate, 350_000)
		target := r.target(t, "on defaults, produce 1024 B")
		assert.Equal(t, []any{c.factor, c.reference, c.against, c.verdict}, []any{target.Factor, target.Reference, target.Against, target.Verdict})
	}
}

func TestWaitingSendersFaceTheBestPeerThatFsyncs(t *testing.T) {
	var r Results
	r.give(Key{Silt, Senders, 1024}, Rate, 70)
	r.give(Key{Silt, Lone, 1024}, P50, 15)
	r.give(Key{NATS, Senders, 1024}, Rate, 1000)
	for i, peer := range fsyncPeers {
		assert.Equal(t, NotRun, r.target(t, "64 senders").Verdict, "judged without %s", peer)
		r.give(Key{peer, Senders, 1024}, Rate, []float64{20, 8, 35, 23}[i])
		r.give(Key{peer, Lone, 1024}, P50, []float64{40, 10, 30, 20}[i])
	}
	senders, lone := r.target(t, "64 senders"), r.target(t, "lone send")
	assert.Equal(t, []any{Met, 2.0}, []any{senders.Verdict, senders.Ratio})
	assert.Equal(t, []any{Short, 1.5}, []any{lone.Verdict, lone.Ratio})
}

func TestLimitsApplyToTheWorstRun(t *testing.T) {
	var r Results
	r.give(Key{Silt, ReadyKilled, 0}, Ready, 0.1, 2.1, 0.1)
	r.give(Key{Silt, Peak, 0}, RSS, 100, 255)
	assert.Equal(t, Short, r.target(t, "ready, after kill -9, small history").Verdict)
	assert.Equal(t, Met, r.target(t, "memory, peak").Verdict)
	r.give(Key{SiltHeld, Peak, 0}, RSS, 256)
	assert.Equal(t, Short, r.target(t, "memory, peak").Verdict)
}

func TestAFailedRunGivesNoFigure(t *testing.T) {
	var r Results
	key := Key{SiltHeld, Produce, 128}
	r.give(Key{KafkaFsync, Produce, 128}, Rate, 1234)
	r.give(key, Rate, 7777)
	require.Contains(t, r.Markdown(), "7,777")

	r.Record(key, nil, errors.New("lost | one\nmessage"))
	assert.Equal(t, Failed, r.target(t, "offload held back, produce 128 B").Verdict)
	assert.NotContains(t, r.Markdown(), "7,777")
	assert.Contains(t, r.Markdown(), `| silt-held produce 128 B | lost \| one; message |`)
	raw, err := json.Marshal(r.Targets())
	require.NoError(t, err)
	assert.NotContains(t, string(raw), "7777")
}

func TestAReducedScaleMeetsNoTarget(t *testing.T) {
	for topics, verdict := range map[float64]Verdict{ManyTopics: Met, ManyTopics - 1: Reduced} {
		var r Results
		r.Record(Key{Silt, TopicsCreate, 0}, Sample{Creation: 59, Topics: topics}, nil)
		r.give(Key{Silt, TopicsKilled, 0}, Ready, 1, 3)
		assert.Equal(t, verdict, r.target(t, "topics, creation").Verdict)
		assert.Equal(t, Short, r.target(t, "topics, ready after kill -9").Verdict)
	}
}
