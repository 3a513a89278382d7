package examples_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/silttest"
)

func TestExamplesPrintWhatTheyPromise(t *testing.T) {
	programs := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", programs, "./...").CombinedOutput()
	require.NoError(t, err, "%s", output)
	server := silttest.Start(t)
	run := func(name string, arguments ...string) string {
		arguments = append(arguments, "-server", server.URL())
		output, err := exec.CommandContext(t.Context(), filepath.Join(programs, name), arguments...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}

	require.Equal(t, "stored at offset 0\nreceived \"hello\", tagged friendly\n", run("hello"))
	require.Equal(t, "stored 3 of 3 orders\n", run("producer", "-count", "3"))
	require.Equal(t, "billed order 0 on attempt 1\nbilled order 1 on attempt 1\n", run("worker", "-count", "2"))
	require.Equal(t, "billed order 2 on attempt 1\n", run("worker", "-count", "1"))
	require.Equal(t, "0: order 0\n1: order 1\n2: order 2\n", run("replay"))
}
