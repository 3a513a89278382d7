package silt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/bench/internal/report"
)

// profiled calls run, taking CPU profiles if the suite asks for them. Each round replaces the last one's.
func (v *server) profiled(ctx context.Context, key report.Key, run func() (report.Sample, error)) (report.Sample, error) {
	return v.profiledFor(ctx, key, v.suite.Plan.Duration, run)
}

// profiledFor is profiled with the length of the server's profile given.
func (v *server) profiledFor(ctx context.Context, key report.Key, length time.Duration, run func() (report.Sample, error)) (report.Sample, error) {
	if v.suite.ProfileDir == "" {
		return run()
	}
	var ofClient, ofServer bytes.Buffer
	if err := pprof.StartCPUProfile(&ofClient); err != nil {
		return nil, err
	}
	var fetching errgroup.Group
	fetching.Go(func() error {
		return v.get(ctx, fmt.Sprintf("/debug/pprof/profile?seconds=%d", max(1, length/time.Second)), &ofServer)
	})
	sample, err := run()
	pprof.StopCPUProfile()
	prefix := filepath.Join(v.suite.ProfileDir, strings.ReplaceAll(strings.TrimSuffix(key.String(), " B"), " ", "-"))
	return sample, errors.Join(err, fetching.Wait(),
		os.WriteFile(prefix+".client.pprof", ofClient.Bytes(), 0o600),
		os.WriteFile(prefix+".server.pprof", ofServer.Bytes(), 0o600))
}
