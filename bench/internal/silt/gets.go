package silt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/bench/internal/proc"
	"github.com/siltmq/silt/bench/internal/report"
	"github.com/siltmq/silt/tiering/miniotest"
)

// largeObjects lists the bucket's segments, leaving out checkpoints, indexes and the like.
func (o *objectStore) largeObjects(ctx context.Context) ([]minio.ObjectInfo, error) {
	var objects []minio.ObjectInfo
	for object := range o.client.ListObjectsIter(ctx, miniotest.Bucket, minio.ListObjectsOptions{Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		if object.Size >= 8*report.MiB {
			objects = append(objects, object)
		}
	}
	if len(objects) == 0 {
		return nil, errors.New("the bucket has no large object")
	}
	return objects, nil
}

// measureGets records how fast MinIO serves the objects, whole, to a client that throws them away.
func (o *objectStore) measureGets(ctx context.Context, plan load.Plan, objects []minio.ObjectInfo) {
	plan.WarmUp = 0
	for _, streams := range report.GetStreams {
		key := report.Key{System: report.MinIO, Workload: report.Gets(streams)}
		// A failure is in the results, and need not stop the other rows.
		_ = plan.Repeat(ctx, key, func(ctx context.Context, _ time.Duration) (report.Sample, error) {
			var next, bytes atomic.Int64
			load.Quiesce()
			cost, err := proc.Watch(func() error {
				group, ctx := errgroup.WithContext(ctx)
				for range streams {
					group.Go(func() error {
						buffer := make([]byte, report.MiB)
						for i := next.Add(1) - 1; i < int64(len(objects)); i = next.Add(1) - 1 {
							if err := o.get(ctx, objects[i], buffer, io.Discard); err != nil {
								return err
							}
							bytes.Add(objects[i].Size)
						}
						return nil
					})
				}
				return group.Wait()
			}, o.PID(), os.Getpid())
			if err != nil {
				return nil, err
			}
			return load.BandwidthSample(bytes.Load(), cost, map[report.Metric]int{report.MinIOPerGiB: o.PID(), report.ClientPerGiB: os.Getpid()}), nil
		})
	}
}

// pacedSink throws bytes away, and tells pace of them.
type pacedSink func(bytes int) error

func (pace pacedSink) Write(data []byte) (int, error) { return len(data), pace(len(data)) }

// getAll reads the objects one after another.
func (o *objectStore) getAll(ctx context.Context, objects []minio.ObjectInfo, pace func(bytes int) error) error {
	buffer := make([]byte, paceEvery*report.LargeBody)
	for _, object := range objects {
		if err := o.get(ctx, object, buffer, pacedSink(pace)); err != nil {
			return err
		}
	}
	return nil
}

func (o *objectStore) get(ctx context.Context, object minio.ObjectInfo, buffer []byte, sink io.Writer) error {
	body, _, _, err := o.client.GetObject(ctx, miniotest.Bucket, object.Key, minio.GetObjectOptions{})
	if err != nil {
		return err
	}
	// Hiding the sink's ReadFrom makes the copy use the large buffer.
	size, err := io.CopyBuffer(struct{ io.Writer }{sink}, body, buffer)
	if err == nil && size != object.Size {
		err = fmt.Errorf("GET %s gave %d of %d bytes", object.Key, size, object.Size)
	}
	return errors.Join(err, body.Close())
}
