package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestControlsComeBackInJSON(t *testing.T) {
	sh := newShell(t)
	sh.ok("send", "t", "a", "--order-key", "客户", "--dedup-id", "d", "--ttl", "1h")
	sh.ok("send", "t", "b", "--priority", "9")
	assert.Equal(t, `{"id":"ID","queue":1033,"offset":0,"position":"POSITION","time":"TIME","tag":"","keys":[],"properties":{},"priority":9,"text":"b","attempt":1,"redelivered":false}
{"id":"ID","queue":0,"offset":0,"position":"POSITION","time":"TIME","tag":"","keys":[],"properties":{},"orderKey":"客户","dedupId":"d","ttl":"3600s","text":"a","attempt":1,"redelivered":false}
`, stable(sh.ok("recv", "t", "-g", "g", "--count", "2", "--json")))
	assert.Contains(t, sh.ok("topic", "show", "t"), "\n1033 (priority 9)  0      1 ")
	assert.Contains(t, sh.ok("group", "show", "t", "g"), "\n1033 (priority 9)  1\n")
	assert.Regexp(t, `\nt +1 +2 `, sh.ok("topic", "list"), "a priority's queue is not one of the topic's own")
}

func TestDedupIDKeepsEveryLineOnce(t *testing.T) {
	sh := newShell(t)
	sh.send("t", "a\n\nb\n", "--dedup-id", "job")
	assert.Equal(t, outcome{stderr: "2 duplicates not stored again.\n"}, sh.pipe("a\n\nb\nc\n", "send", "t", "--dedup-id", "job"))
	assert.Equal(t, outcome{stderr: "1 duplicate not stored again.\n"}, sh.run("send", "t", "a", "--dedup-id", "job"))
	assert.Equal(t, outcome{stdout: `{"id":"job","duplicate":true}` + "\n"}, sh.run("send", "t", "a", "--dedup-id", "job", "--json"))
	sh.send("t", "d\n", "--dedup-id", "job-3")
	stored := sh.ok("read", "t", "--json")
	assert.Equal(t, []any{"a", "b", "c", "d"}, column(t, stored, "text"))
	assert.Equal(t, []any{"job", "job#3", "job#4", "job-3"}, column(t, stored, "dedupId"))

	assert.Equal(t, failure(exitFailure, "silt send: line 2: with the line's number, --dedup-id is over the limit of 255 bytes; 1 message acknowledged"),
		sh.pipe("a\nb\n", "send", "t", "--dedup-id", strings.Repeat("x", 255)))
}

func TestDelayedSendsGiveHandlesThatRecall(t *testing.T) {
	sh := newShell(t)
	handles := strings.Fields(sh.pipe("a\nb\nc\n", "send", "t", "--delay", "365d").stdout)
	require.Len(t, handles, 3)
	due := time.Now().Add(time.Hour).UTC().Truncate(time.Second).Format(time.RFC3339)
	sent := objects(t, sh.ok("send", "t", "d", "--at", due, "--json"))[0]
	assert.Equal(t, due, sent["due"])
	assert.NotContains(t, sent, "offset")
	assert.Subset(t, objects(t, sh.ok("lookup", "t", "--id", sent["id"].(string), "--json"))[0], sent)
	assert.Contains(t, sh.ok("lookup", "t", "--id", sent["id"].(string)), "recall handle "+sent["recallHandle"].(string))
	assert.Regexp(t, `\nDelayed +4\n`, sh.ok("topic", "show", "t"))

	assert.Equal(t, outcome{stderr: "2 messages recalled.\n"}, sh.run("recall", "t", handles[0], handles[1]))
	partly := sh.run("recall", "t", "nonsense", handles[2])
	assert.Equal(t, exitFailure, partly.status)
	assert.Regexp(t, `^nonsense: .*not a recall handle.*\nsilt recall: only 1 of 2 messages recalled\n$`, partly.stderr)
	assert.Regexp(t, `\nDelayed +1\n`, sh.ok("topic", "show", "t"))

	late := strings.TrimSpace(sh.ok("send", "t", "e", "--delay", "50ms"))
	assert.Equal(t, "e\n", sh.ok("recv", "t", "-g", "g", "--count", "1"))
	assert.Equal(t, exitFailure, sh.run("recall", "t", late).status)
}

func TestSendNamesTheLineThatAFullTopicRefuses(t *testing.T) {
	sh := newShell(t)
	sh.ok("topic", "create", "t", "--max-length", "2")
	sh.send("t", "a\nb\n")
	result := sh.pipe("c\n", "send", "t")
	assert.Equal(t, exitFailure, result.status)
	assert.Regexp(t, `^silt send: line 1: .*; 0 messages acknowledged\n$`, result.stderr)
	sh.ok("topic", "update", "t", "--overflow", "drop-oldest")
	sh.ok("group", "create", "t", "g")
	sh.send("t", "c\n")
	sh.await(`"lag":2`, "group", "show", "t", "g", "--json")
	assert.Equal(t, "b\nc\n", sh.ok("recv", "t", "-g", "g", "--count", "2"))
}

func TestRepeatingADeduplicatedSendFillsItsGaps(t *testing.T) {
	sh := newShell(t)
	sh.ok("topic", "create", "t", "--queues", "4", "--max-length", "3")
	input := numbered(0, 10)
	assert.Regexp(t, `^silt send: line \d \(some up to line 10 may be stored\): .* is full`, sh.pipe(input, "send", "t", "--dedup-id", "z").stderr)
	sh.ok("topic", "update", "t", "--max-length", "0")
	assert.Equal(t, outcome{stderr: "3 duplicates not stored again.\n"}, sh.pipe(input, "send", "t", "--dedup-id", "z"))
	assert.Equal(t, input, strings.Join(sortedLines(sh.ok("read", "t")), ""))
}

func TestRequestGetsTheCommandsOutput(t *testing.T) {
	sh := newShell(t)
	assert.Equal(t, failure(exitFailure, "silt request: no reply within 100ms"), sh.run("request", "nobody", "hello", "--wait", "100ms"))

	worker := sh.start("recv", "t", "-g", "g", "--count", "2", "--exec", "tr a-z A-Z", "--reply")
	assert.Equal(t, "HELLO\n", sh.ok("request", "t", "hello"))
	assert.Equal(t, []any{"TWO\nLINES\n"}, column(t, sh.pipe("two\nlines\n", "request", "t", "--json").stdout, "text"))
	assert.Equal(t, outcome{}, worker.wait())

	sh.send("t", "nobody waits for this\n")
	result := sh.run("recv", "t", "-g", "g", "--idle", "100ms", "--exec", "cat", "--reply")
	assert.Contains(t, result.stderr, "attempt 1: cannot reply: ")
	assert.EqualValues(t, 1, sh.group("t", "g").GetLag())
}
