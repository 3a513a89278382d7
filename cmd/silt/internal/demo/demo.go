// Package demo takes messages through a server of its own, from send to bucket and back.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/siltmq/silt/pkg/client"
	"github.com/siltmq/silt/services/node"
	"github.com/siltmq/silt/tiering/bucket"
	"github.com/siltmq/silt/tiering/drivers"
)

// These are far below the defaults, so that a few seconds of messages outgrow the disk.
const (
	segmentBytes = 4 << 20
	hotBytes     = 8 << 20
)

// Step is one thing that the demo did.
type Step struct {
	Name    string  `json:"step"`
	Seconds float64 `json:"seconds"`
	Summary string  `json:"summary"`
	// Figures holds the numbers behind Summary.
	Figures map[string]any `json:"figures,omitempty"`
}

// Demo is one run.
type Demo struct {
	// Bucket is the store in which to use a fresh prefix. Empty means a temporary directory.
	Bucket string
	Logger *slog.Logger
	// Begin is called before each step, and End after it. An error from End stops the demo.
	Begin func(name string)
	End   func(Step) error

	directory string
	store     bucket.Bucket
	// prefix is where store is, spelt as Bucket is.
	prefix string
	server *node.Node
	client *client.Client

	sent, consumed, replayed digest
}

// Run goes through the steps until ctx ends, then cleans up unless abort has ended too.
func (d *Demo) Run(ctx, abort context.Context) error {
	var err error
	for _, step := range []struct {
		name string
		run  func(context.Context) (Step, error)
	}{{"start", d.start}, {"send", d.send}, {"offload", d.offload}, {"consume", d.consume}, {"replay", d.replay}, {"verify", d.verify}} {
		if err = d.do(ctx, step.name, step.run); err != nil {
			break
		}
	}
	if err == nil {
		return d.do(abort, "clean up", d.cleanUp)
	}
	if _, failed := d.cleanUp(abort); failed != nil {
		return fmt.Errorf("%s; then clean up: %w", err.Error(), failed)
	}
	return err
}

func (d *Demo) do(ctx context.Context, name string, run func(context.Context) (Step, error)) error {
	d.Begin(name)
	began := time.Now()
	step, err := run(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	step.Name, step.Seconds = name, time.Since(began).Seconds()
	return d.End(step)
}

func (d *Demo) start(ctx context.Context) (step Step, err error) {
	if d.directory, err = os.MkdirTemp("", "silt-demo-"); err != nil {
		return step, err
	}
	d.prefix = filepath.Join(d.directory, "bucket")
	if d.bucketIsRemote() {
		// Checked as given, or the fresh prefix could pass for a missing bucket name.
		if _, err := drivers.Open(ctx, d.Bucket); err != nil {
			return step, err
		}
	}
	if d.Bucket != "" {
		d.prefix = strings.TrimSuffix(d.Bucket, "/") + "/silt-demo-" + strings.ToLower(rand.Text())
	}
	if d.store, err = drivers.Open(ctx, d.prefix); err != nil {
		return step, err
	}

	config := node.DefaultConfig()
	config.DataDir, config.Bucket, config.Listen = filepath.Join(d.directory, "data"), d.prefix, "127.0.0.1:0"
	config.SegmentBytes, config.HotBytes, config.Logger = segmentBytes, hotBytes, d.Logger
	if d.server, err = node.Start(ctx, config); err != nil {
		return step, err
	}
	d.client, err = client.New(d.server.URL())
	return Step{
		Summary: fmt.Sprintf("a server at %s with the bucket %s", d.server.URL(), d.prefix),
		Figures: map[string]any{"url": d.server.URL(), "bucket": d.prefix},
	}, err
}

func (d *Demo) bucketIsRemote() bool { return strings.Contains(d.Bucket, "://") }

// cleanUp undoes as much of start as was done.
func (d *Demo) cleanUp(ctx context.Context) (Step, error) {
	var failures []error
	if d.client != nil {
		_ = d.client.Close() // a failed send has been reported by its step
	}
	if d.server != nil {
		failures = append(failures, d.server.Close(ctx))
	}
	if d.store != nil {
		if err := d.emptyStore(ctx); err != nil {
			failures = append(failures, fmt.Errorf("objects may be left under %s: %w", d.prefix, err))
		}
	}
	failures = append(failures, os.RemoveAll(d.directory))
	return Step{Summary: "stopped the server and deleted its data and objects"}, errors.Join(failures...)
}

func (d *Demo) emptyStore(ctx context.Context) error {
	if !d.bucketIsRemote() {
		return os.RemoveAll(d.prefix)
	}
	var keys []string
	for object, err := range d.store.List(ctx, "", "") {
		if err != nil {
			return err
		}
		keys = append(keys, object.Key)
	}
	return d.store.Delete(ctx, keys)
}
