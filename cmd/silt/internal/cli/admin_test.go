package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

func TestTopicCommands(t *testing.T) {
	sh := newShell(t)
	assert.Equal(t, outcome{stderr: "Created topic \"订单事件\".\n"}, sh.run("topic", "create", "订单事件", "--queues", "2", "--max-age", "90 days", "--max-bytes", "1gib"))
	assert.Equal(t, exitFailure, sh.run("topic", "create", "订单事件").status)
	sh.send("logs", "one message\n")
	assert.Equal(t, outcome{stderr: "Updated topic \"订单事件\".\n"}, sh.run("topic", "update", "订单事件", "--retention", "36h", "--max-age", "0"))

	assert.Equal(t, `TOPIC     QUEUES  MESSAGES  SIZE  GROUPS  RETENTION
logs      1       1         79 B  0       7d
订单事件  2       0         0 B   0       1d12h
`, sh.ok("topic", "list"))
	assert.Equal(t, `Topic      订单事件
Namespace  default
Created    TIME
Messages   0
Size       0 B
Groups     0
Retention  1d12h
Max age    none
Max bytes  1 GiB a queue

QUEUE  START  END  SIZE
0      0      0    0 B
1      0      0    0 B
`, stable(sh.ok("topic", "show", "订单事件")))
	const logs = `{"namespace":"default","name":"logs","created":"TIME","messages":1,"bytes":79,"groups":0,
		"queues":[{"startOffset":0,"endOffset":1,"bytes":79}],"settings":{"retention":"604800s","maxAge":"0s","maxBytes":0}}`
	assert.JSONEq(t, logs, stable(sh.ok("topic", "show", "logs", "--json")))
	assert.JSONEq(t, logs, stable(sh.ok("topic", "list", "--prefix", "lo", "--json")))
	assert.Empty(t, sh.ok("topic", "list", "--namespace", "other", "--json"))

	assert.Equal(t, outcome{stderr: "Deleted topic \"logs\".\n"}, sh.run("topic", "delete", "logs"))
	missing := sh.run("topic", "delete", "logs")
	assert.Equal(t, exitFailure, missing.status)
	assert.Contains(t, missing.stderr, `"logs"`)
}

func TestGroupCommands(t *testing.T) {
	sh := newShell(t)
	sh.send("t", "a\nb\nc\n")
	sh.send("u", "a\n")
	assert.Equal(t, outcome{stderr: "Created group \"计费\" of topic \"t\".\n"}, sh.run("group", "create", "t", "计费"))
	sh.ok("group", "create", "u", "late", "--from", "latest", "--lease", "5m")
	assert.Equal(t, outcome{stderr: "Updated group \"计费\" of topic \"t\".\n"}, sh.run("group", "update", "t", "计费", "--lease", "90s"))
	sh.ok("recv", "t", "-g", "计费", "--count", "1")
	sh.await(`"members":0`, "group", "show", "t", "计费", "--json")

	assert.Equal(t, `TOPIC  GROUP  LAG  LEASED  MEMBERS  LEASE
t      计费   2    0       0        1m30s
u      late   0    0       0        5m
`, sh.ok("group", "list"))
	assert.Equal(t, `Group      计费
Topic      t
Namespace  default
Created    TIME
Lag        2
Leased     0
Members    0
Lease      1m30s

QUEUE  ACKED BELOW
0      1
`, stable(sh.ok("group", "show", "t", "计费")))
	assert.JSONEq(t,
		`{"namespace":"default","topic":"u","name":"late","created":"TIME","deliverable": 0, "lag":0,"leased":0,"members":0,"ackedBelow":[1],"settings":{"lease":"300s"}}`,
		stable(sh.ok("group", "list", "u", "--json")))

	assert.Equal(t, outcome{stderr: "Deleted group \"late\" of topic \"u\".\n"}, sh.run("group", "delete", "u", "late"))
	assert.Equal(t, exitFailure, sh.run("group", "show", "u", "late").status)
}

func TestListsGoPastTheFirstPage(t *testing.T) {
	sh := newShell(t)
	admin := sh.server.Client().Admin()
	var creating errgroup.Group
	creating.SetLimit(32)
	for i := range pageSize + 1 {
		creating.Go(func() error {
			name := fmt.Sprintf("t%04d", i)
			if _, err := admin.CreateTopic(t.Context(), &siltv1.CreateTopicRequest{Name: name}); err != nil {
				return err
			}
			_, err := admin.CreateGroup(t.Context(), &siltv1.CreateGroupRequest{Topic: name, Name: "g"})
			return err
		})
	}
	require.NoError(t, creating.Wait())
	for _, noun := range []string{"topic", "group"} {
		rows := strings.Split(sh.ok(noun, "list"), "\n")
		require.Len(t, rows, 1+pageSize+1+1)
		assert.Equal(t, "t1000", strings.Fields(rows[pageSize+1])[0])
	}
}

func TestOffloadShowsInStatus(t *testing.T) {
	sh := newShell(t)
	sh.send("t", numbered(0, 1000))
	assert.Regexp(t, `^Offloaded\. The bucket holds [\d.]+ Ki?B in 1 object\.\n$`, sh.run("offload").stderr)
	assert.Regexp(t, `^Durability            disk
Sends                 accepted
Offload               ok
On disk               .*B
  being written       .*B
  awaiting offload    0 B
In the bucket         .*B in 1 object
Read from the bucket  0 B
$`, sh.ok("status"))
	assert.Subset(t, objects(t, sh.ok("status", "--json"))[0], map[string]any{"bucketObjects": 1.0, "pendingBytes": 0.0, "storageFull": false})
}
