package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
)

// failAll gives a new group one attempt at each message, and fails it.
func (s *shell) failAll(topic, group, script string) outcome {
	s.Helper()
	s.ok("group", "create", topic, group, "--max-attempts", "1")
	result := s.run("recv", topic, "-g", group, "--idle", "100ms", "--exec", script)
	require.Zero(s, result.status, result.stderr)
	s.await(`"leased":0`, "group", "show", topic, group, "--json")
	return result
}

func TestDeadLetters(t *testing.T) {
	sh := newShell(t)
	for _, id := range []string{"-a", "b", "c"} {
		sh.ok("send", "t", "\x1b[2J"+id, "--dedup-id", id)
	}
	failed := sh.failAll("t", "g", `echo "no $SILT_MESSAGE_ID" >&2; exit 3`)
	assert.Contains(t, failed.stderr, "no b\nqueue 0, offset 1, attempt 1: exit status 3; its attempts may have run out, see 'silt dlq list'\n")
	sh.failAll("t", "h", "exit 1")
	sh.ok("group", "create", "t", "unharmed", "--from", "latest")
	sh.await(`^(.*\n){6}$`, "dlq", "list", "t", "--json")

	assert.Equal(t, `GROUP  ID  TIME                       ATTEMPTS  CAUSE                         BODY
g      -a  TIME  1         failed: exit status 3: no -a  \x1b[2J-a
g      b   TIME  1         failed: exit status 3: no b   \x1b[2Jb
g      c   TIME  1         failed: exit status 3: no c   \x1b[2Jc
`, stable(sh.ok("dlq", "list", "t", "--group", "g")))
	const death = `{"cause":"failed","error":"exit status 3: no -a","topic":"t","group":"g","queue":0,"offset":0,"attempts":1}`
	assert.Contains(t, sh.ok("dlq", "list", "t", "--json"), `"deadLetter":`+death)
	assert.Equal(t, sh.ok("read", "t.g.dlq", "--json"), sh.ok("dlq", "list", "t", "-g", "g", "--json"))
	assert.Equal(t, death, sh.ok("recv", "t.g.dlq", "-g", "audit", "--count", "1", "--exec", `printf %s "$SILT_MESSAGE_DEAD_LETTER"`))

	assert.Equal(t, outcome{stderr: "1 dead letter redriven.\n"}, sh.run("dlq", "redrive", "t", "-g", "g", "--id", "-a", "--id", "-a"))
	assert.Equal(t, []any{"-a"}, column(t, sh.ok("recv", "t", "-g", "g", "--idle", "100ms", "--json"), "id"))
	assert.Equal(t, exitFailure, sh.run("dlq", "purge", "t", "-g", "g", "--id", "-a", "--id", "b").status)
	assert.Equal(t, failure(exitFailure, `silt dlq purge: no dead letter has the id "d"; nothing was changed`), sh.run("dlq", "purge", "t", "--id", "b", "--id", "d"))
	assert.Equal(t, `{"purged":3}`+"\n", sh.ok("dlq", "purge", "t", "--id", "-a", "--id", "b", "--json"))
	assert.Equal(t, `{"purged":1}`+"\n", sh.ok("dlq", "purge", "t", "-g", "h", "--json"))
	assert.Equal(t, `{"redriven":1}`+"\n", sh.ok("dlq", "redrive", "t", "--json"))
	assert.Empty(t, sh.ok("dlq", "list", "t", "--json"))
	assert.Empty(t, sh.ok("recv", "t", "-g", "unharmed", "--idle", "100ms"))

	for _, line := range []string{"dlq list missing", "dlq list t -g missing", "dlq purge missing", "stuck list missing", "stuck ack t -g missing --all"} {
		result := sh.run(strings.Fields(line)...)
		assert.Equal(t, exitFailure, result.status, line)
		assert.Contains(t, result.stderr, `"missing"`, line)
	}
}

func TestAFailureKeepsTheEndOfStderr(t *testing.T) {
	sh := newShell(t)
	sh.send("t", "a\n")
	sh.failAll("t", "g", `yes 订单 | head -n 100000 >&2; printf '\377the cause\n' >&2; exit 1`)
	sh.await(`"error":"exit status 1: [订单\\n]+the cause"`, "dlq", "list", "t", "--json")
}

func TestStuckKeys(t *testing.T) {
	sh := newShell(t)
	for _, key := range []string{"-a", "b", "c", "d"} {
		sh.send("t", key+"1\n"+key+"2\n", "--order-key", key, "--dedup-id", key)
	}
	assert.Contains(t, sh.failAll("t", "g", "exit 3").stderr, "its attempts may have run out, see 'silt stuck list'\n")
	assert.Equal(t, `GROUP  KEY  ID  ATTEMPTS  CAUSE                  BODY
g      -a   -a  1         failed: exit status 3  -a1
g      b    b   1         failed: exit status 3  b1
g      c    c   1         failed: exit status 3  c1
g      d    d   1         failed: exit status 3  d1
`, sh.ok("stuck", "list", "t"))
	assert.Subset(t, objects(t, sh.ok("stuck", "list", "t", "--json"))[1],
		map[string]any{"group": "g", "orderKey": "b", "text": "b1", "attempts": 1.0, "cause": "failed", "error": "exit status 3"})
	assert.Regexp(t, `\nStuck +4\n`, sh.ok("group", "show", "t", "g"))

	assert.Equal(t, failure(exitFailure, `silt stuck ack: no stuck message has the key "e"; nothing was changed`), sh.run("stuck", "ack", "t", "--key", "b", "--key", "e"))
	for _, step := range [][2]string{{"ack --key -a", "-a2\n"}, {"retry --key b", "b1\nb2\n"}, {"dead-letter --id c", "c2\n"}, {"retry --all", "d1\nd2\n"}} {
		assert.Equal(t, `{"settled":1}`+"\n", sh.ok(strings.Fields("stuck "+step[0]+" t -g g --json")...))
		assert.Equal(t, step[1], sh.ok("recv", "t", "-g", "g", "--idle", "100ms"), step[0])
	}
	assert.Equal(t, []any{"c1"}, column(t, sh.ok("dlq", "list", "t", "--json"), "text"))
}

func TestLookup(t *testing.T) {
	sh := newShell(t)
	_, err := sh.server.Client().Send(t.Context(), "t", client.Message{
		ID: "-first", Body: []byte{0xff}, Tag: "A", Keys: []string{"k"}, Properties: map[string]any{"s": "<x>", "i": 1, "f": 0.5, "b": false, "raw": []byte{1}},
	})
	require.NoError(t, err)
	sent := objects(t, sh.ok("send", "t", "second", "--key", "k", "--dedup-id", "2nd", "--json"))[0]
	sh.ok("recv", "t", "-g", "done", "--count", "1")
	sh.ok("recv", "t", "-g", "picky", "--filter", "B", "--idle", "10ms")
	assert.Equal(t, `TOPIC  QUEUE  OFFSET  ID      TIME                       BODY    FATE
t      0      0       -first  TIME  \xff    done: acked, picky: filtered
t      0      1       2nd     TIME  second  done: waiting, picky: filtered
`, stable(sh.ok("lookup", "t", "--key", "k")))

	read := strings.TrimSuffix(sh.ok("read", "t", "--count", "1", "--json"), "}\n")
	assert.Equal(t, read+`,"fates":[{"attempts":0,"group":"done","state":"acked"},{"attempts":0,"group":"picky","state":"filtered"}],"topic":"t"}`+"\n",
		sh.ok("lookup", "t", "--id", "-first", "--json"))
	timeOfSecond := column(t, sh.ok("read", "t", "--json"), "time")[1].(string)
	for _, by := range []string{"--position " + sent["position"].(string), "t --offset 1", "t --queue 0 --offset 1", "t --key k --since " + timeOfSecond} {
		assert.Equal(t, []any{"second"}, column(t, sh.ok(strings.Fields("lookup --json "+by)...), "text"), by)
	}
	assert.Equal(t, failure(exitFailure, "silt lookup: found no such message"), sh.run("lookup", "t", "--key", "k", "--until", "1h ago"))
	assert.Equal(t, exitFailure, sh.run("lookup", "t", "--offset", "2").status)
}
