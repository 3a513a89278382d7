//go:build linux

package test

import (
	"bytes"
	"crypto/sha256"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/tiering/miniotest"
)

// corpus is a file of whole lines.
type corpus struct {
	path         string
	bytes, lines int64
	digest       []byte
}

// writeGoSources repeats the toolchain's Go files until there are more than size bytes.
func writeGoSources(t *testing.T, size int64) corpus {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	sources := os.DirFS(filepath.Join(strings.TrimSpace(string(root)), "src"))
	c := corpus{path: filepath.Join(t.TempDir(), "sources.txt")}
	file, err := os.Create(c.path)
	require.NoError(t, err)
	digest := sha256.New()
	for c.bytes <= size {
		require.NoError(t, fs.WalkDir(sources, ".", func(path string, entry fs.DirEntry, err error) error {
			if c.bytes > size {
				return fs.SkipAll
			}
			if err != nil || entry.IsDir() || filepath.Ext(path) != ".go" {
				return err
			}
			text, err := fs.ReadFile(sources, path)
			if err != nil {
				return err
			}
			text = append(bytes.TrimSuffix(text, []byte("\n")), '\n')
			c.bytes, c.lines = c.bytes+int64(len(text)), c.lines+int64(bytes.Count(text, []byte("\n")))
			_, err = io.MultiWriter(file, digest).Write(text)
			return err
		}))
		require.Positive(t, c.bytes, "GOROOT has no sources")
	}
	require.NoError(t, file.Close())
	c.digest = digest.Sum(nil)
	return c
}

func TestLargeFileGoesThroughMinIOByteForByte(t *testing.T) {
	size, flags := int64(gib), []string{"--hot-bytes", "64MiB"}
	if testing.Short() {
		size, flags = 48*mib, []string{"--hot-bytes", "2MiB", "--segment-bytes", "2MiB"}
	}
	bucket := httpStore(t, miniotest.Start(t))
	input := writeGoSources(t, size)
	t.Logf("input: %d bytes in %d lines", input.bytes, input.lines)
	s := startServer(t, bucket, flags...)
	step := func(name string, work func()) {
		began := time.Now()
		work()
		t.Logf("%s: %.1f s, peak RSS %d MiB", name, time.Since(began).Seconds(), s.peakMemory()/mib)
		assert.Less(t, s.peakMemory(), int64(256*mib), "peak RSS after %s", name)
	}
	givesInput := func(args ...string) func() {
		return func() {
			digest := sha256.New()
			s.cli(nil, digest, args...)
			require.Equal(t, input.digest, digest.Sum(nil), "the output of silt %s", args[0])
		}
	}

	step("send", func() {
		file, err := os.Open(input.path)
		require.NoError(t, err)
		defer file.Close()
		s.cli(file, nil, "send", "sources", "--raw")
	})
	require.EqualValues(t, input.lines, s.topic("sources").GetMessages())

	step("the rest of offload", func() { s.awaitEviction(input.bytes / 3) })
	local, remote := diskUsage(t, s.dataDir), bucket.segmentBytes(t)
	t.Logf("data directory: %d MiB; MinIO: %d MiB in %d objects", local/mib, remote/mib, len(bucket.minioSegments(t)))
	require.Less(t, local, input.bytes/3)
	require.Greater(t, remote, input.bytes/8, "source code does not compress that well")

	step("recv", givesInput("recv", "sources", "--group", "all", "--count", strconv.FormatInt(input.lines, 10)))
	require.Zero(t, s.lag("sources", "all"))
	require.Greater(t, int64(s.status().GetColdReadBytes()), remote/2, "bytes fetched from MinIO")
	step("read", givesInput("read", "sources"))

	s.moveToEmptyDirectory()
	step("read with an empty data directory", givesInput("read", "sources"))
	require.Zero(t, s.lag("sources", "all"))
}

func TestServeNeedsNoConfiguration(t *testing.T) {
	t.Parallel()
	s := newServer(t, nil)
	s.listen, s.dataDir = "127.0.0.1:0", ""
	s.start()
	for _, path := range []string{"/healthz", "/readyz"} {
		response, err := http.Get(s.url() + path)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusOK, response.StatusCode, path)
	}
	require.Equal(t, "disk", s.status().GetDurability())
	s.cliOutput("send", "greetings", "hello")
	require.Equal(t, "hello\n", s.cliOutput("recv", "greetings", "--group", "readers", "--count", "1"))
	assert.Less(t, s.peakMemory(), int64(64*mib), "peak RSS of a server that has hardly worked")
	s.stop()

	made, err := filepath.Glob(filepath.Join(s.workDir, "*"))
	require.NoError(t, err)
	require.Equal(t, []string{filepath.Join(s.workDir, "silt-data")}, made)
	require.Positive(t, diskUsage(t, filepath.Join(made[0], "bucket", segmentObjects)))

	s.listen = "127.0.0.1:0"
	s.start()
	require.Equal(t, "hello\n", s.cliOutput("read", "greetings"))
	require.Zero(t, s.lag("greetings", "readers"))
}
