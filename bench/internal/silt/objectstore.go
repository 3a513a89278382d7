package silt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/siltmq/silt/bench/internal/proc"
	"github.com/siltmq/silt/tiering/miniotest"
)

// objectStore is a real MinIO and a bare client of it.
type objectStore struct {
	*miniotest.Server
	dir    string
	client *minio.Core
}

// serveOnMinIO is serve for a server whose bucket is in a MinIO of its own.
func (s Suite) serveOnMinIO(ctx context.Context, system string, hotBytes int64, use func(*server, *objectStore) error) (err error) {
	if output, err := proc.Command(ctx, "../scripts/install-tools").CombinedOutput(); err != nil {
		return fmt.Errorf("install MinIO: %w: %s", err, output)
	}
	store := &objectStore{dir: s.path("minio")}
	if store.Server, err = miniotest.Launch(ctx, store.dir); err != nil {
		return err
	}
	defer store.Stop()
	store.client, err = minio.NewCore(strings.TrimPrefix(store.URL(), "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(miniotest.AccessKey, miniotest.SecretKey, ""), Region: miniotest.Region,
	})
	if err != nil {
		return err
	}
	flags := []string{"--bucket", store.Location("bench"), "--hot-bytes", strconv.FormatInt(hotBytes, 10)}
	return s.serve(ctx, system, flags, store.Env(), func(v *server) error {
		v.hotBytes = hotBytes
		return use(v, store)
	})
}

// emptyTrash frees the space of deleted objects, which MinIO would keep for minutes: long enough to fill the disk.
func (o *objectStore) emptyTrash() error {
	deleted, err := filepath.Glob(filepath.Join(o.dir, "data", ".minio.sys", "tmp", ".trash", "*"))
	for _, path := range deleted {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}
