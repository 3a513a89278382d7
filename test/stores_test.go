//go:build linux

package test

import (
	"context"
	"crypto/rand"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/tiering/miniotest"
)

const segmentObjects = "shards/0/segments/"

// store is an empty bucket for a server. Tests look into it without Silt's drivers.
type store struct {
	location string
	env      []string
	// prefix and api are set for a store in MinIO.
	prefix string
	api    *minio.Client
}

var shared struct {
	once  sync.Once
	minio *miniotest.Server
	err   error
}

// sharedMinIO is for the tests that neither stop nor pause it.
func sharedMinIO(t *testing.T) *miniotest.Server {
	tool(t, "minio")
	shared.once.Do(func() {
		shared.minio, shared.err = miniotest.Launch(context.Background(), filepath.Join(scratchDir, "minio"))
	})
	require.NoError(t, shared.err)
	return shared.minio
}

func stopSharedMinIO() {
	if shared.minio != nil {
		shared.minio.Stop()
	}
}

// stopMinIO keeps its port from others until it restarts.
func stopMinIO(t *testing.T, server *miniotest.Server) {
	address, err := url.Parse(server.URL())
	require.NoError(t, err)
	port, err := strconv.Atoi(address.Port())
	require.NoError(t, err)
	server.Stop()
	holdPort(t, port)
}

func directoryStore(t *testing.T) *store { return &store{location: t.TempDir()} }

// httpStore is reached through minio-go.
func httpStore(t *testing.T, server *miniotest.Server) *store {
	api, err := minio.New(strings.TrimPrefix(server.URL(), "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(miniotest.AccessKey, miniotest.SecretKey, ""), Region: miniotest.Region,
	})
	require.NoError(t, err)
	prefix := strings.ToLower(rand.Text())
	return &store{location: server.Location(prefix), env: server.Env(), prefix: prefix, api: api}
}

// s3Store is reached through the AWS SDK.
func s3Store(t *testing.T, server *miniotest.Server) *store {
	s := httpStore(t, server)
	s.location = server.S3Location(s.prefix)
	return s
}

func forEachDriver(t *testing.T, test func(*testing.T, *store)) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *store{
		"directory": directoryStore,
		"http":      func(t *testing.T) *store { return httpStore(t, sharedMinIO(t)) },
		"s3":        func(t *testing.T) *store { return s3Store(t, sharedMinIO(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

func (s *store) minioSegments(t *testing.T) (objects []minio.ObjectInfo) {
	options := minio.ListObjectsOptions{Prefix: s.prefix + "/" + segmentObjects, Recursive: true}
	for object := range s.api.ListObjectsIter(bounded(t), miniotest.Bucket, options) {
		require.NoError(t, object.Err)
		objects = append(objects, object)
	}
	return objects
}

// segmentBytes adds up the objects that hold messages.
func (s *store) segmentBytes(t *testing.T) (bytes int64) {
	if s.api == nil {
		return diskUsage(t, filepath.Join(s.location, segmentObjects))
	}
	for _, object := range s.minioSegments(t) {
		bytes += object.Size
	}
	return bytes
}
