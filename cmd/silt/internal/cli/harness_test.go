package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/silttest"
)

const (
	// With this variable set, the test binary is silt.
	beSilt = "CLI_TEST_BE_SILT"
	// patience bounds waits for what should happen at once.
	patience = time.Minute
)

func TestMain(m *testing.M) {
	if os.Getenv(beSilt) != "" {
		os.Exit(Main())
	}
	time.Local = time.FixedZone("east", 8*60*60)
	os.Exit(m.Run())
}

// outcome is all that a finished command left.
type outcome struct {
	status         int
	stdout, stderr string
}

// shell runs commands against one server.
type shell struct {
	*testing.T
	server *silttest.Server
	env    map[string]string
}

func newShell(t *testing.T, options ...silttest.Option) *shell {
	t.Helper()
	server := silttest.Start(t, options...)
	return &shell{T: t, server: server, env: map[string]string{"SILT_SERVER": server.URL()}}
}

// shellWithoutServer points at a port of its own on which nothing listens.
func shellWithoutServer(t *testing.T) *shell {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return &shell{T: t, env: map[string]string{"SILT_SERVER": "http://" + listener.Addr().String()}}
}

// runWith runs a command in this process. Its stdout goes to stdout if that is not nil.
func (s *shell) runWith(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) outcome {
	var captured, stderr strings.Builder
	if stdout == nil {
		stdout = &captured
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p := process{stdin: stdin, stdout: stdout, stderr: &stderr, getenv: func(name string) string { return s.env[name] }, abort: s.Context()}
	status := p.run(ctx, args)
	return outcome{status, captured.String(), stderr.String()}
}

func (s *shell) pipe(input string, args ...string) outcome {
	return s.runWith(s.Context(), strings.NewReader(input), nil, args...)
}

func (s *shell) run(args ...string) outcome { return s.pipe("", args...) }

// ok runs a command that must succeed, and gives its stdout.
func (s *shell) ok(args ...string) string {
	s.Helper()
	result := s.run(args...)
	require.Zero(s, result.status, result.stderr)
	return result.stdout
}

func (s *shell) send(topic, input string, flags ...string) {
	s.Helper()
	require.Equal(s, outcome{}, s.pipe(input, append([]string{"send", topic}, flags...)...))
}

func (s *shell) group(topic, name string) *siltv1.Group {
	s.Helper()
	found, err := s.server.Client().Admin().GetGroup(s.Context(), &siltv1.GetGroupRequest{Topic: topic, Name: name})
	require.NoError(s, err)
	return found.GetGroup()
}

// await runs a command until its stdout matches pattern.
func (s *shell) await(pattern string, args ...string) {
	s.Helper()
	wanted := regexp.MustCompile(pattern)
	require.Eventually(s, func() bool { return wanted.MatchString(s.run(args...).stdout) }, patience, 10*time.Millisecond)
}

// child is silt as a process of its own, with real pipes and signals.
type child struct {
	test           *testing.T
	command        *exec.Cmd
	stdin          io.WriteCloser
	stdoutPipe     io.Closer
	stdout, stderr *bufio.Reader
}

func (s *shell) start(args ...string) *child {
	s.Helper()
	self, err := os.Executable()
	require.NoError(s, err)
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	c := &child{test: s.T, command: exec.CommandContext(ctx, self, args...)}
	c.command.Env = []string{beSilt + "=1", "PATH=" + os.Getenv("PATH")}
	for name, value := range s.env {
		c.command.Env = append(c.command.Env, name+"="+value)
	}
	c.stdin, err = c.command.StdinPipe()
	require.NoError(s, err)
	stdout, childStdout := s.osPipe()
	stderr, childStderr := s.osPipe()
	c.command.Stdout, c.command.Stderr = childStdout, childStderr
	c.stdoutPipe, c.stdout, c.stderr = stdout, bufio.NewReader(stdout), bufio.NewReader(stderr)
	require.NoError(s, c.command.Start())
	require.NoError(s, childStdout.Close())
	require.NoError(s, childStderr.Close())
	s.Cleanup(func() {
		cancel()
		_ = c.command.Wait()
	})
	return c
}

func (s *shell) osPipe() (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	require.NoError(s, err)
	s.Cleanup(func() { _ = reader.Close() })
	return reader, writer
}

func (c *child) line(stream *bufio.Reader) string {
	c.test.Helper()
	line, err := stream.ReadString('\n')
	require.NoError(c.test, err)
	return line
}

func (c *child) write(text string) {
	c.test.Helper()
	_, err := io.WriteString(c.stdin, text)
	require.NoError(c.test, err)
}

func (c *child) signal(signal os.Signal) {
	c.test.Helper()
	require.NoError(c.test, c.command.Process.Signal(signal))
}

// wait lets the child exit, and only then reads what is left in its pipes.
func (c *child) wait() outcome {
	_ = c.command.Wait() // the status says it all
	stdout, _ := io.ReadAll(c.stdout)
	stderr, _ := io.ReadAll(c.stderr)
	return outcome{c.command.ProcessState.ExitCode(), string(stdout), string(stderr)}
}

// serve starts a server process, and points the shell at it.
func (s *shell) serve(flags ...string) *child {
	s.Helper()
	server := s.start(append([]string{"serve", "--listen", "127.0.0.1:0"}, flags...)...)
	for ready := regexp.MustCompile(`msg=ready url=(\S+)`); ; {
		if found := ready.FindStringSubmatch(server.line(server.stderr)); found != nil {
			s.env["SILT_SERVER"] = found[1]
			return server
		}
	}
}

// numbered gives the lines with numbers in [from, to), each numberedBytes long.
func numbered(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "line %010d\n", i)
	}
	return text.String()
}

const numberedBytes = 16

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func objects(t *testing.T, text string) (all []map[string]any) {
	t.Helper()
	for line := range strings.Lines(text) {
		var object map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &object), line)
		all = append(all, object)
	}
	return all
}

// column gives one field of each object.
func column(t *testing.T, text, field string) (values []any) {
	t.Helper()
	for _, object := range objects(t, text) {
		values = append(values, object[field])
	}
	return values
}

var (
	anyTime     = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|\+08:00)`)
	anyID       = regexp.MustCompile(`"id":"[^"]+"`)
	anyPosition = regexp.MustCompile(`"position":"\d+"`)
)

// stable replaces what differs from run to run.
func stable(text string) string {
	text = anyPosition.ReplaceAllString(text, `"position":"POSITION"`)
	return anyID.ReplaceAllString(anyTime.ReplaceAllString(text, "TIME"), `"id":"ID"`)
}

func failure(status int, stderr string) outcome {
	return outcome{status: status, stderr: stderr + "\n"}
}

// requireSameText spares the log a diff of megabytes.
func requireSameText(t *testing.T, want, got string) {
	t.Helper()
	same := 0
	for same < min(len(want), len(got)) && want[same] == got[same] {
		same++
	}
	require.Equal(t, want[same:min(len(want), same+100)], got[same:min(len(got), same+100)], "from byte %d", same)
}
