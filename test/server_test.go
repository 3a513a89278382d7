//go:build linux

package test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/client"
)

var (
	readyLine = regexp.MustCompile(`msg=ready url=(http://\S+) `)
	peakLine  = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)
	crashLine = regexp.MustCompile(`(?m)^(panic:|fatal error:|SIG[A-Z]+:)`)
)

// server is `silt serve`, which keeps its address over restarts. Its fields may be changed between runs.
type server struct {
	t       *testing.T
	listen  string
	workDir string
	// dataDir is left to its default if empty.
	dataDir string
	flags   []string
	env     []string

	// sdk does not retry, so that every failure shows.
	sdk     *client.Client
	logPath string
	// logStart is where the latest run begins in the log.
	logStart int
	process  *exec.Cmd
	exited   chan struct{}
}

// newServer prepares a server with an empty data directory. A nil store leaves the bucket to its default.
func newServer(t *testing.T, bucket *store, flags ...string) *server {
	s := &server{
		t: t, listen: fmt.Sprintf("127.0.0.1:%d", holdPort(t, 0)), flags: flags,
		workDir: t.TempDir(), dataDir: t.TempDir(), logPath: filepath.Join(t.TempDir(), "log"),
	}
	if bucket != nil {
		s.flags, s.env = slices.Concat(flags, []string{"--bucket", bucket.location}), bucket.env
	}
	require.NoError(t, os.WriteFile(s.logPath, nil, 0o600))
	t.Cleanup(func() {
		if s.process == nil {
			return
		}
		_ = s.process.Process.Kill() // fails if it has exited
		<-s.exited
		if log := s.log(); crashLine.MatchString(log) {
			t.Errorf("the server crashed:\n%.4000s", log[crashLine.FindStringIndex(log)[0]:])
		} else if t.Failed() {
			t.Logf("the end of the server's log:\n%s", log[max(0, len(log)-4000):])
		}
	})
	return s
}

func startServer(t *testing.T, bucket *store, flags ...string) *server {
	t.Helper()
	s := newServer(t, bucket, flags...)
	s.start()
	return s
}

// holdPort binds a loopback port, or with 0 a free one, without listening. A server that names
// the port can still have it, but while that server is down the kernel gives it to nobody else.
func holdPort(t *testing.T, port int) int {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Close(socket) })
	require.NoError(t, syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	require.NoError(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}))
	address, err := syscall.Getsockname(socket)
	require.NoError(t, err)
	return address.(*syscall.SockaddrInet4).Port
}

func (s *server) url() string { return "http://" + s.listen }

func (s *server) log() string {
	log, err := os.ReadFile(s.logPath)
	require.NoError(s.t, err)
	return string(log)
}

func (s *server) latestLog() string { return s.log()[s.logStart:] }

// launch starts the process and does not wait for it to be ready.
func (s *server) launch() {
	args := append([]string{"serve", "--listen", s.listen}, s.flags...)
	if s.dataDir != "" {
		args = append(args, "--data", s.dataDir)
	}
	log, err := os.OpenFile(s.logPath, os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(s.t, err)
	defer log.Close()
	s.logStart = len(s.log())
	process, exited := command(context.Background(), siltProgram, args...), make(chan struct{})
	process.Dir, process.Env, process.Stderr = s.workDir, append(process.Env, s.env...), log
	require.NoError(s.t, process.Start())
	s.process, s.exited = process, exited
	go func() {
		defer close(exited)
		_ = process.Wait() // the outcome is in ProcessState
	}()
}

func (s *server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return true
	}
}

// becomesReady waits until the process either serves or exits.
func (s *server) becomesReady() bool {
	s.t.Helper()
	await(s.t, "the server is ready or has exited", func() bool { return !s.running() || readyLine.MatchString(s.latestLog()) })
	ready := readyLine.FindStringSubmatch(s.latestLog())
	if ready != nil {
		s.listen = strings.TrimPrefix(ready[1], "http://")
		s.sdk = s.newClient(0)
	}
	return ready != nil
}

func (s *server) start() {
	s.t.Helper()
	s.launch()
	require.True(s.t, s.becomesReady(), "the server did not start:\n%s", s.latestLog())
}

// requireRefusal starts the server and expects it to exit with an error that has the given words.
func (s *server) requireRefusal(words string) {
	s.t.Helper()
	s.launch()
	require.False(s.t, s.becomesReady(), "the server started")
	require.Positive(s.t, s.process.ProcessState.ExitCode())
	require.Contains(s.t, s.latestLog(), words)
}

func (s *server) signalAndWait(signal os.Signal) {
	s.t.Helper()
	require.NoError(s.t, s.process.Process.Signal(signal), "the server had exited by itself")
	select {
	case <-s.exited:
	case <-time.After(patience):
		require.FailNow(s.t, "the server did not exit", "after %s", signal)
	}
}

func (s *server) kill() {
	s.t.Helper()
	s.signalAndWait(syscall.SIGKILL)
}

func (s *server) stop() {
	s.t.Helper()
	s.signalAndWait(syscall.SIGTERM)
	require.Zero(s.t, s.process.ProcessState.ExitCode(), "the stop was not clean")
}

func (s *server) killAndStart() {
	s.t.Helper()
	s.kill()
	s.start()
}

// moveToEmptyDirectory stops the server cleanly, and starts it with nothing but its bucket.
func (s *server) moveToEmptyDirectory() {
	s.t.Helper()
	s.stop()
	require.NoError(s.t, os.RemoveAll(s.dataDir))
	s.dataDir = s.t.TempDir()
	s.start()
}

func (s *server) newClient(retryTimeout time.Duration) *client.Client {
	sdk, err := client.New(s.url(), client.WithRetryTimeout(retryTimeout))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = sdk.Close() }) // each call's own result has been checked
	return sdk
}

// cli runs a client command against the server, and requires it to succeed.
func (s *server) cli(stdin io.Reader, stdout io.Writer, args ...string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := command(ctx, siltProgram, append(args, "--server", s.url())...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
	require.NoError(s.t, cmd.Run(), "silt %s: %s", strings.Join(args, " "), &stderr)
}

func (s *server) cliOutput(args ...string) string {
	s.t.Helper()
	var stdout strings.Builder
	s.cli(nil, &stdout, args...)
	return stdout.String()
}

func (s *server) peakMemory() int64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	require.NoError(s.t, err)
	peak := peakLine.FindSubmatch(status)
	require.NotNil(s.t, peak)
	kibibytes, err := strconv.ParseInt(string(peak[1]), 10, 64)
	require.NoError(s.t, err)
	return kibibytes * kib
}

// segmentDir is where the log of messages is.
func (s *server) segmentDir() string { return filepath.Join(s.dataDir, "shards", "0", "log") }
