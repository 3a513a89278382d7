package drivers

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/tiering/miniotest"
)

func TestLocations(t *testing.T) {
	miniotest.SetenvFor(t, "http://127.0.0.1:1") // Open makes no request
	t.Chdir(t.TempDir())
	here, err := os.Getwd()
	require.NoError(t, err)
	for location, want := range map[string]string{
		"me@home/桶":                          here + "/me@home/桶",
		"s3://name":                          "s3://name",
		"S3://name/a/b/":                     "s3://name/a/b",
		"http://127.0.0.1:1/name/":           "http://127.0.0.1:1/name",
		"https://[::1]:1/name/%E6%A1%B6/two": "https://[::1]:1/name/桶/two",
	} {
		store, err := Open(t.Context(), location)
		require.NoError(t, err)
		require.Equal(t, want, store.String())
	}
}

func TestBadLocations(t *testing.T) {
	miniotest.SetenvFor(t, "http://127.0.0.1:1")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Chdir(t.TempDir())
	for location, cause := range map[string]string{
		"":                                     "is empty",
		"gs://name":                            "unknown scheme",
		"s3://":                                "names no bucket",
		"s3:/name":                             "names no bucket",
		"s3//name":                             "unknown scheme",
		"s3://127.0.0.1:1/name":                "has a port",
		"s3://x":                               "bad bucket name",
		"s3://name/a//b":                       "has a prefix",
		"s3://name/../b":                       "has a prefix",
		"http:///name":                         "names no host",
		"http://127.0.0.1:1":                   "names no bucket",
		"http://127.0.0.1:port/name":           "not a valid URL",
		"http://127.0.0.1:1/name":              "needs credentials",
		"http://user:hunter2@127.0.0.1:1/name": "must not hold credentials",
		"s3://user:a/%hunter2@name":            "must not hold credentials",
		"s3://name?secret=hunter2":             "query",
	} {
		_, err := Open(t.Context(), location)
		require.ErrorContains(t, err, cause, location)
		require.NotContains(t, err.Error(), "hunter2")
	}
	left, err := os.ReadDir(".")
	require.NoError(t, err)
	require.Empty(t, left)
}

func FuzzParseRemote(f *testing.F) {
	f.Add("s3://name/a/b")
	f.Add("https://127.0.0.1:1/name/%2e%2e")
	f.Fuzz(func(t *testing.T, location string) {
		if remote, err := parseRemote(location); err == nil {
			require.NotEmpty(t, remote.name)
			require.NotContains(t, remote.name, "/")
			require.NotContains(t, strings.Split(remote.prefix, "/"), "..")
		}
	})
}
