package cli

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTransactions(t *testing.T) {
	sh := newShell(t)
	ids := strings.Fields(sh.pipe("a\nb\nc\n", "send", "t", "--transaction", "shop").stdout)
	require.Len(t, ids, 3)
	assert.Empty(t, sh.ok("read", "t"))
	assert.Regexp(t, `^TRANSACTION +PRODUCER GROUP +TIME +CHECKS +STATE +BODY\n\S+ +shop +\S+ +0 +open +a\n`, sh.ok("tx", "list", "t"))
	assert.Empty(t, sh.ok("tx", "list", "t", "--parked", "--json"))
	assert.Regexp(t, `\nTransactions +3 undecided, 0 of them parked\n`, sh.ok("topic", "show", "t"))

	assert.Equal(t, outcome{stderr: "1 transaction rolled back.\n"}, sh.run("tx", "rollback", ids[1]))
	result := sh.run(append([]string{"tx", "commit"}, ids...)...)
	assert.Equal(t, exitFailure, result.status)
	assert.Regexp(t, `^`+ids[1]+`: .+\nsilt tx commit: only 2 of 3 transactions committed\n$`, result.stderr)
	assert.Equal(t, `{"transactions":1}`+"\n", sh.ok("tx", "commit", ids[0], "--json"))
	assert.Equal(t, "a\nc\n", sh.ok("read", "t"))
	assert.Empty(t, sh.ok("tx", "list", "t", "--json"))
}

func TestCheckBacksAreAnsweredByWhatTheCommandPrints(t *testing.T) {
	sh := newShell(t)
	sh.ok("topic", "create", "t", "--check-after", "100ms", "--check-interval", "100ms", "--max-checks", "2")
	sh.pipe("echo commit\necho rollback\ntrue\necho maybe\necho commit; exit 1\n", "send", "t", "--transaction", "shop", "--dedup-id", "m")
	answerer := sh.start("tx", "answer", "t", "shop", "--exec", "sh")
	sh.await(`"openTransactions":3,"parkedTransactions":3`, "topic", "show", "t", "--json")
	answerer.signal(syscall.SIGINT)
	result := answerer.wait()
	assert.Zero(t, result.status)
	assert.Equal(t, `message m#2, check 1: rollback
message m#3, check 1: undecided
message m#3, check 2: undecided
message m#4, check 1: undecided (the command printed "maybe", not commit or rollback)
message m#4, check 2: undecided (the command printed "maybe", not commit or rollback)
message m#5, check 1: undecided (exit status 1)
message m#5, check 2: undecided (exit status 1)
message m, check 1: commit
`, strings.Join(sortedLines(result.stderr), ""))

	parked := objects(t, sh.ok("tx", "list", "t", "--parked", "--json"))
	require.Len(t, parked, 3)
	assert.Subset(t, parked[0], map[string]any{"text": "true", "producerGroup": "shop", "checks": 2.0, "parked": true})
	sh.ok("tx", "commit", parked[0]["transaction"].(string))
	assert.Equal(t, "echo commit\ntrue\n", sh.ok("read", "t"))
}
