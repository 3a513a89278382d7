package cli

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCleanStopLeavesEverythingInTheBucket(t *testing.T) {
	sh := shellWithoutServer(t)
	sh.env["SILT_BUCKET"] = t.TempDir()
	for i, signal := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		server := sh.serve("--data", t.TempDir())
		sh.send("t", numbered(i, i+1))
		assert.Equal(t, numbered(0, i+1), sh.ok("read", "t"))
		server.signal(signal)
		result := server.wait()
		assert.Equal(t, []any{0, ""}, []any{result.status, result.stdout})
		assert.Regexp(t, `msg=stopped\n$`, result.stderr)
	}
}

func TestServeFlagsReachTheServer(t *testing.T) {
	sh := shellWithoutServer(t)
	sh.env["SILT_MAX_BODY_BYTES"] = "1 KiB"
	sh.serve("--data", t.TempDir(), "--auto-create=false", "--durability", "buffered", "--pprof", "--hot-bytes", "0", "--segment-age", "50ms")
	assert.Equal(t, exitFailure, sh.run("send", "t", "a").status)
	sh.ok("topic", "create", "t")
	sh.send("t", "a\n")
	assert.Contains(t, sh.run("send", "t", strings.Repeat("x", 1025)).stderr, "over the limit of 1024 bytes")
	sh.await(`"bucketObjects":[1-9].*"durability":"buffered"`, "status", "--json")

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, sh.env["SILT_SERVER"]+"/debug/pprof/", nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, http.StatusOK, response.StatusCode)
}

func TestServeFailsOnABusyDirectory(t *testing.T) {
	sh := shellWithoutServer(t)
	data := t.TempDir()
	sh.serve("--data", data)
	result := sh.run("serve", "--data", data, "--listen", "127.0.0.1:0")
	assert.Equal(t, exitFailure, result.status)
	assert.Contains(t, result.stderr, data)
}

func TestServeExitsWhenItLosesItsBucket(t *testing.T) {
	sh := shellWithoutServer(t)
	bucket := t.TempDir()
	server := sh.serve("--data", t.TempDir(), "--bucket", bucket)
	sh.send("t", "a\n")
	sh.ok("offload")
	require.NoError(t, filepath.WalkDir(bucket, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != "head" {
			return err
		}
		return os.WriteFile(path, []byte("another owner's"), 0o600)
	}))
	sh.run("send", "t", "b", "--timeout", "0")
	sh.run("offload", "--timeout", "0")
	result := server.wait()
	assert.Equal(t, exitFailure, result.status)
	assert.Contains(t, result.stderr, "silt serve: the server failed: ")
}

func TestSecondSignalGivesUpOnOffloading(t *testing.T) {
	sh := shellWithoutServer(t)
	data, bucket := t.TempDir(), filepath.Join(t.TempDir(), "bucket")
	server := sh.serve("--data", data, "--bucket", bucket)
	sh.send("t", "a\n")
	require.NoError(t, os.Rename(bucket, bucket+".away"))
	require.NoError(t, os.WriteFile(bucket, nil, 0o600))

	server.signal(syscall.SIGTERM)
	for line := ""; !strings.Contains(line, "signal again"); {
		line = server.line(server.stderr)
	}
	time.Sleep(4 * signalEcho)
	_ = server.command.Process.Signal(syscall.SIGTERM) // it may have given up by itself
	result := server.wait()
	assert.Equal(t, exitFailure, result.status)
	assert.Contains(t, result.stderr, "silt serve: the stop was not clean: ")

	require.NoError(t, os.Remove(bucket))
	require.NoError(t, os.Rename(bucket+".away", bucket))
	sh.serve("--data", data, "--bucket", bucket)
	assert.Equal(t, "a\n", sh.ok("read", "t"))
}
