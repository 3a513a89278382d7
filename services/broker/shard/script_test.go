package shard_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
	clusterv1 "github.com/siltmq/silt/proto/silt/cluster/v1"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/broker/shard"
	"github.com/siltmq/silt/services/internal/cluster"
)

// TestScripts runs the stories in testdata. After each command it prints what members were granted. Use -rewrite to regenerate them.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := &script{driver: newDriver(t), members: map[string]*shard.Member{}, leases: map[string][]*siltv1.Range{}}
		datadriven.RunTest(t, path, func(_ *testing.T, line *datadriven.TestData) string {
			s.line = line
			s.out.Reset()
			s.run()
			s.printGrants()
			return s.out.String()
		})
	})
}

type script struct {
	*driver
	line    *datadriven.TestData
	out     strings.Builder
	members map[string]*shard.Member
	leases  map[string][]*siltv1.Range
	// searched holds the cuts of a "search", for a later "trim".
	searched []shard.Cut
}

func (s *script) text(name, otherwise string) string {
	if arg, ok := s.line.Arg(name); ok {
		return arg.Vals[0]
	}
	return otherwise
}

func (s *script) number(name string, otherwise uint64) uint64 {
	value, err := strconv.ParseUint(s.text(name, strconv.FormatUint(otherwise, 10)), 10, 64)
	require.NoError(s.t, err)
	return value
}

func (s *script) duration(name, otherwise string) time.Duration {
	value, err := time.ParseDuration(s.text(name, otherwise))
	require.NoError(s.t, err)
	return value
}

func (s *script) printf(format string, args ...any) { fmt.Fprintf(&s.out, format+"\n", args...) }

func (s *script) failed(err error) bool {
	if err != nil {
		s.printf("error: %v", err)
	}
	return err != nil
}

func (s *script) run() {
	switch s.line.Cmd {
	case "pass":
		s.pass(s.duration("time", ""))
	case "step-wall-clock":
		s.clock.Wall += int64(s.duration("by", ""))
	case "checkpoint":
		s.takeCheckpoint()
	case "restart", "crash":
		s.pass(s.duration("down", "0s"))
		s.restart(s.line.Cmd == "crash")
		clear(s.members)
	case "sync":
	default:
		s.command(s.change)
	}
	if s.line.HasArg("unsynced") {
		s.command(func() {})
	} else {
		s.sync()
	}
}

func (s *script) change() {
	group := s.number("group", 1)
	switch s.line.Cmd {
	case "topic":
		s.take(s.DeclareTopic(&clusterv1.Topic{Id: topicID, Queues: uint32(s.number("queues", 1))}))
	case "group":
		s.take(s.DeclareGroup(&clusterv1.Group{Id: group, TopicId: topicID, FromLatest: s.line.HasArg("latest")}))
	case "drop-group":
		s.take(s.Drop(&clusterv1.Tombstone{Entry: &clusterv1.Tombstone_GroupId{GroupId: group}}))
	case "drop-topic":
		s.takeAndPrint(s.Drop(&clusterv1.Tombstone{Entry: &clusterv1.Tombstone_TopicId{TopicId: topicID}}))
	case "send":
		s.sendBatch()
	case "join", "poll":
		member, err := s.Join(group, s.duration("lease", "30s"), s.line.Cmd == "join")
		if !s.failed(err) {
			s.members[s.text("as", "")] = member
			s.Want(member, s.number("want", 100))
		}
	case "want":
		s.Want(s.members[s.text("as", "")], s.number("count", 0))
	case "leave":
		s.Leave(s.members[s.text("as", "")])
		delete(s.members, s.text("as", ""))
	case "ack":
		if step, err := s.Ack(s.ranges()); !s.failed(err) {
			s.take(step)
		}
	case "release":
		s.printLost(s.Release(s.ranges(), cluster.Retry{Delay: s.duration("delay", "0s"), Backoff: s.line.HasArg("backoff"), Unseen: s.line.HasArg("unseen")}))
	case "extend":
		s.printLost(s.Extend(s.ranges(), s.duration("lease", "0s")))
	case "describe":
		var described siltv1.Group
		if !s.failed(s.Describe(group, &described)) {
			s.printf("lag=%d leased=%d members=%d acked-below=%v", described.GetLag(), described.GetLeased(), described.GetMembers(), described.GetAckedBelow())
		}
	case "retain", "search", "trim":
		s.retain()
	default:
		s.t.Fatalf("unknown command %q", s.line.Cmd)
	}
}

func (s *script) sendBatch() {
	origin := batch.Origin{Sequence: s.number("sequence", 0), Sequenced: s.line.HasArg("producer")}
	copy(origin.Producer[:], s.text("producer", ""))
	queue := uint32(s.number("queue", 0))
	before, _ := s.Queue(shard.QueueID(topicID, queue))
	offset, repeated, err := s.send(queue, int(s.number("count", 1)), origin)
	if s.failed(err) {
		return
	}
	if repeated {
		s.printf("already stored at %d", offset)
		return
	}
	s.printf("stored at %d", offset)
	stored := s.batches[shard.QueueID(topicID, queue)]
	require.GreaterOrEqual(s.t, stored[len(stored)-1].Stamp().Time, before.End.Time, "time went back")
}

func (s *script) retain() {
	if s.line.Cmd != "trim" {
		s.searched = s.Cuts(nil, &clusterv1.Topic{
			Id: topicID, Retention: int64(s.duration("retention", "168h")), MaxAge: int64(s.duration("max-age", "0s")), MaxBytes: s.number("max-bytes", 0),
		})
	}
	for i := 0; s.line.Cmd != "search" && i < len(s.searched); i++ {
		s.takeAndPrint(s.Trim(s.searched[i], s.firstKept(s.searched[i])))
	}
}

func (s *script) takeAndPrint(step shard.Step) {
	s.take(step)
	for _, discard := range step.Discards {
		s.printf("discard queue %d below %d", discard.GetQueue()-shard.QueueID(topicID, 0), discard.GetBelow())
	}
}

// ranges names the offsets of the line, each under the last lease that the member had it with.
func (s *script) ranges() (ranges []*siltv1.Range) {
	queue, first := uint32(s.number("queue", 0)), s.number("from", 0)
	for offset := first; offset <= s.number("to", first); offset++ {
		r := &siltv1.Range{GroupId: s.number("group", 1), Queue: queue, Offset: offset, Count: 1}
		for _, lease := range s.leases[s.text("as", "")] {
			if lease.GetQueue() == queue && lease.GetOffset() <= offset && offset < lease.GetOffset()+uint64(lease.GetCount()) {
				r.LeaseId = lease.GetLeaseId()
			}
		}
		ranges = append(ranges, r)
	}
	return ranges
}

func (s *script) printLost(lost uint64, err error) {
	if !s.failed(err) && lost > 0 {
		s.printf("%d lost", lost)
	}
}

func (s *script) printGrants() {
	for _, name := range slices.Sorted(maps.Keys(s.members)) {
		member := s.members[name]
		if member.Gone() {
			s.printf("%s has lost its group", name)
			delete(s.members, name)
		}
		for _, grant := range member.Grants {
			r := grant.GetRange()
			s.leases[name] = append(s.leases[name], r)
			s.printf("%s gets queue %d, %d to %d, attempt %d%s", name, r.GetQueue(), r.GetOffset(), r.GetOffset()+uint64(r.GetCount())-1,
				grant.GetAttempt(), map[bool]string{true: ", redelivered"}[grant.GetRedelivered()])
		}
		member.Grants = nil
	}
}
