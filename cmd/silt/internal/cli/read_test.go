package cli

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadStartsWhereItIsTold(t *testing.T) {
	sh := newShell(t)
	sh.send("t", "a\nb\n")
	sh.send("t", "c\nd\n")
	timeOfC, ok := objects(t, sh.ok("read", "t", "--json"))[2]["time"].(string)
	require.True(t, ok)
	for from, want := range map[string]string{
		"earliest": "a\nb\nc\nd\n", "latest": "", "1": "b\nc\nd\n", "4": "",
		"1h ago": "a\nb\nc\nd\n", "2001-02-03": "a\nb\nc\nd\n", "2200-01-02 10:00": "", timeOfC: "c\nd\n",
		"1000-01-01": "a\nb\nc\nd\n", "9999-01-01": "",
	} {
		assert.Equal(t, outcome{stdout: want}, sh.run("read", "t", "--from", from), from)
	}
	assert.Equal(t, "b\nc\n", sh.ok("read", "t", "--from", "1", "--count", "2"))

	for _, line := range []string{"read t --from 5", "read t --queue 1", "read missing", "read t --namespace other"} {
		result := sh.run(strings.Fields(line)...)
		assert.Equal(t, exitFailure, result.status, line)
		assert.Regexp(t, `^silt read: .+\n$`, result.stderr)
	}
}

func TestReadOneQueueOrAll(t *testing.T) {
	sh := newShell(t)
	sh.ok("topic", "create", "t", "--queues", "2")
	input := numbered(0, 3*chunkMessages/2)
	sh.send("t", input)
	first, second := sh.ok("read", "t", "--queue", "0"), sh.ok("read", "t", "--queue", "1")
	requireSameText(t, input, strings.Join(sortedLines(first+second), ""))
	requireSameText(t, input, strings.Join(sortedLines(sh.ok("read", "t")), ""))
}

func TestReadFollowsUntilInterrupted(t *testing.T) {
	sh := newShell(t)
	sh.send("t", "a\n")
	reader, counted := sh.start("read", "t", "--follow"), sh.start("read", "t", "-f", "--count", "2")
	assert.Equal(t, "a\n", reader.line(reader.stdout))
	sh.send("t", "b\n")
	assert.Equal(t, "b\n", reader.line(reader.stdout))
	reader.signal(syscall.SIGINT)
	assert.Equal(t, outcome{}, reader.wait())
	assert.Equal(t, outcome{stdout: "a\nb\n"}, counted.wait())
}

func TestUnfinishedReadDoesNotSucceed(t *testing.T) {
	sh := newShell(t)
	sh.send("t", numbered(0, 100_000))
	closed, interrupted := sh.start("read", "t"), sh.start("read", "t")
	closed.line(closed.stdout)
	require.NoError(t, closed.stdoutPipe.Close())
	result := closed.wait()
	assert.Equal(t, []any{exitClosedPipe, ""}, []any{result.status, result.stderr})

	interrupted.line(interrupted.stdout)
	interrupted.signal(syscall.SIGINT)
	result = interrupted.wait()
	assert.Equal(t, []any{exitInterrupted, "silt read: interrupted\n"}, []any{result.status, result.stderr})
}
