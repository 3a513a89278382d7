package cli

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRecvFilters(t *testing.T) {
	sh := newShell(t)
	sh.send("t", "a1\n", "--tag", "A", "--prop", "n=1")
	sh.send("t", numbered(0, 200_000), "--tag", "b")
	sh.send("t", "B5\n", "--tag", "B", "--prop", "n=5")
	sh.send("t", "c9\n", "--tag", "C", "--prop", "n=9")
	assert.Equal(t, "a1\nB5\n", sh.ok("recv", "t", "-g", "tags", "--filter", "A || B", "--idle", "1ms"))
	assert.Equal(t, "B5\nc9\n", sh.ok("recv", "t", "-g", "sql", "--sql", "n > 3", "--idle", "1ms"))
	assert.Equal(t, "B5", sh.ok("recv", "t", "-g", "both", "--filter", "A||B", "--sql", "n > 3", "--idle", "1ms", "--exec", "cat"))

	sh.send("t", "c1\n", "--tag", "C")
	assert.Empty(t, sh.ok("recv", "t", "-g", "tags", "--idle", "1ms"), "a member with no filter takes the group's")
	sh.ok("recv", "t", "-g", "tags", "--filter", "*", "--idle", "1ms")
	assert.Empty(t, sh.group("t", "tags").GetSettings().GetFilter().GetTags())
}

func TestAWorkerKeepsOtherFiltersOut(t *testing.T) {
	sh := newShell(t)
	sh.send("t", numbered(0, 10_000), "--tag", "A")
	worker := sh.start("recv", "t", "-g", "g", "--filter", "A", "--exec", "cat; echo")
	worker.line(worker.stdout)
	for range 20 { // it joins afresh for each message
		result := sh.run("recv", "t", "-g", "g", "--filter", "B", "--idle", "1ms")
		assert.Equal(t, exitFailure, result.status)
		assert.Contains(t, result.stderr, `tags "A"`)
	}
	worker.signal(syscall.SIGTERM)
	assert.Zero(t, worker.wait().status)
}

func TestExecKeepsOrderThroughFailures(t *testing.T) {
	sh := newShell(t)
	sh.send("keyed", "a\nb\nc\n", "--order-key", "k")
	sh.send("plain", "a\nb\nc\n")
	for topic, flags := range map[string][]string{"keyed": nil, "plain": {"--ordered"}} {
		sh.ok("group", "create", topic, "g", "--backoff", "50ms")
		assert.Equal(t, "a1 a2 b1 b2 c1 c2 ", sh.ok(append([]string{
			"recv", topic, "-g", "g", "--count", "3", "--exec", `printf "$(cat)$SILT_MESSAGE_ATTEMPT "; [ $SILT_MESSAGE_ATTEMPT = 2 ]`,
		}, flags...)...))
	}
}

func TestBroadcastConsumersEachGetEverything(t *testing.T) {
	sh := newShell(t)
	sh.send("t", "before\n")
	consumers := []*child{
		sh.start("recv", "t", "-g", "g", "--count", "2", "--broadcast"),
		sh.start("recv", "t", "-g", "g", "--count", "2", "--broadcast", "--exec", "cat; echo"),
		sh.start("recv", "t", "-g", "g", "--count", "2", "--broadcast", "after", "--idle-expiry", "2d"),
		sh.start("recv", "--broadcast", "before", "t", "-g", "g", "--count", "2"),
		sh.start("recv", "t", "-g", "g", "--count", "2", "--broadcast=equals"),
	}
	sh.await(fmt.Sprintf(`(?s)("members":1.*){%d}`, len(consumers)), "group", "list", "t", "--json")
	sh.send("t", "a\nb\nc\n")
	for _, consumer := range consumers {
		assert.Equal(t, outcome{stdout: "a\nb\n"}, consumer.wait())
	}
	assert.Equal(t, []any{"g@after", "g@before", "g@equals"}, column(t, sh.ok("group", "list", "--json"), "name"), "nameless ones leave nothing")
	assert.Regexp(t, `\nIdle expiry +2d\n`, sh.ok("group", "show", "t", "g@after"))
	sh.env["SILT_BROADCAST"] = "after"
	assert.Equal(t, "c\n", sh.ok("recv", "t", "-g", "g", "--idle", "100ms"))
	sh.env["SILT_BROADCAST"] = "false"
	assert.Equal(t, "before\n", sh.ok("recv", "t", "-g", "g", "--count", "1"))
}

func TestSeekPauseAndResume(t *testing.T) {
	sh := newShell(t)
	sh.send("t", "a\nb\n")
	sh.send("t", "c\n")
	sh.ok("group", "create", "t", "g")
	assert.Equal(t, outcome{stderr: "Moved group \"g\" of topic \"t\"; its lag is 0.\n"}, sh.run("group", "seek", "t", "g", "latest"))
	timeOfC := column(t, sh.ok("read", "t", "--json"), "time")[2].(string)
	for to, want := range map[string]string{"earliest": "a\nb\nc\n", "1": "b\nc\n", timeOfC: "c\n", "1h ago": "a\nb\nc\n"} {
		sh.ok("group", "seek", "t", "g", to, "--queue", "0")
		assert.Equal(t, want, sh.ok("recv", "t", "-g", "g", "--idle", "10ms"), to)
	}
	assert.Equal(t, exitFailure, sh.run("group", "seek", "t", "g", "earliest", "--queue", "1").status)

	assert.Equal(t, outcome{stderr: "Paused group \"g\" of topic \"t\".\n"}, sh.run("group", "pause", "t", "g"))
	sh.send("t", "d\n")
	assert.Empty(t, sh.ok("recv", "t", "-g", "g", "--idle", "100ms"))
	assert.Regexp(t, `paused\n$`, sh.ok("group", "list"))
	sh.ok("group", "resume", "t", "g")
	assert.Equal(t, "d\n", sh.ok("recv", "t", "-g", "g", "--count", "1"))
}
