package cli

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/tiering/drivers"
	"github.com/siltmq/silt/tiering/miniotest"
)

func namesIn(t *testing.T, directory string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(directory)
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestDemoGoesThroughTheBucketAndCleansUp(t *testing.T) {
	sh := shellWithoutServer(t)
	sh.env["TMPDIR"] = t.TempDir()
	bucket := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bucket, "users-own"), nil, 0o600))
	result := sh.start("demo", "--bucket", bucket, "--json").wait()
	require.Equal(t, []any{0, ""}, []any{result.status, result.stderr})

	var names []any
	figures := map[any]map[string]any{}
	for _, step := range objects(t, result.stdout) {
		names = append(names, step["step"])
		figures[step["step"]], _ = step["figures"].(map[string]any)
	}
	require.Equal(t, []any{"start", "send", "offload", "consume", "replay", "verify", "clean up"}, names)
	assert.Contains(t, figures["start"]["bucket"], bucket+"/silt-demo-")
	assert.Equal(t, figures["send"], figures["consume"])
	assert.Subset(t, figures["replay"], figures["send"])
	assert.Less(t, figures["offload"]["localBytes"], figures["offload"]["bucketBytes"])
	assert.Positive(t, figures["replay"]["coldReadBytes"])
	assert.Equal(t, []string{"users-own"}, namesIn(t, bucket))
	assert.Empty(t, namesIn(t, sh.env["TMPDIR"]))
}

func TestInterruptedDemoCleansUp(t *testing.T) {
	sh := shellWithoutServer(t)
	sh.env["TMPDIR"] = t.TempDir()
	demo := sh.start("demo")
	assert.Regexp(t, `^start +[\d.]+s  a server at http://127\.0\.0\.1:\d+ with the bucket \S+\n$`, demo.line(demo.stdout))
	demo.signal(syscall.SIGINT)
	result := demo.wait()
	assert.Equal(t, []any{exitInterrupted, "silt demo: interrupted\n"}, []any{result.status, result.stderr})
	assert.Empty(t, namesIn(t, sh.env["TMPDIR"]))
}

func TestDemoLeavesNothingInMinIO(t *testing.T) {
	minio := miniotest.Start(t)
	minio.Setenv(t)
	store, err := drivers.Open(t.Context(), minio.Location("shared"))
	require.NoError(t, err)
	_, err = store.Create(t.Context(), "users-own", []byte("x"))
	require.NoError(t, err)

	assert.Contains(t, shellWithoutServer(t).ok("demo", "--bucket", minio.Location("shared/")), "with the bucket "+minio.Location("shared/silt-demo-"))
	var keys []string
	for object, err := range store.List(t.Context(), "", "") {
		require.NoError(t, err)
		keys = append(keys, object.Key)
	}
	assert.Equal(t, []string{"users-own"}, keys)
}
