//go:build linux

package test

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

// forEachMishap runs a story twice. In one its mishap is kill -9, and in the other the loss of all but the bucket.
func forEachMishap(t *testing.T, story func(t *testing.T, s *server, mishap func())) {
	t.Parallel()
	t.Run("killed", func(t *testing.T) {
		t.Parallel()
		s := startServer(t, nil)
		story(t, s, s.killAndStart)
	})
	t.Run("only in the bucket", func(t *testing.T) {
		t.Parallel()
		s := startServer(t, directoryStore(t), "--hot-bytes", "0")
		story(t, s, s.keepOnlyTheBucket)
	})
}

func (s *server) keepOnlyTheBucket() {
	s.t.Helper()
	s.offload()
	s.moveToEmptyDirectory()
}

// run runs a command line that must succeed. It is split at spaces, and the arguments in more are not.
func (s *server) run(line string, more ...string) string {
	s.t.Helper()
	return strings.TrimSpace(s.cliOutput(append(strings.Fields(line), more...)...))
}

// sendWords sends a message for each word of text, and gives the handles or ids printed.
func (s *server) sendWords(text, line string) []string {
	s.t.Helper()
	var stdout strings.Builder
	s.cli(strings.NewReader(strings.Join(strings.Fields(text), "\n")), &stdout, strings.Fields("send "+line)...)
	return strings.Fields(stdout.String())
}

// recvAll gives, with spaces between them, the bodies that a group has to deliver now.
func (s *server) recvAll(line string, more ...string) string {
	s.t.Helper()
	return strings.Join(strings.Fields(s.run("recv --idle 50ms "+line, more...)), " ")
}

// requireFailure requires a command line to exit 1 with the given words.
func (s *server) requireFailure(words, line string, more ...string) {
	s.t.Helper()
	cmd := command(bounded(s.t), siltProgram, append(strings.Fields(line+" --server "+s.url()), more...)...)
	output, err := cmd.CombinedOutput()
	require.EqualError(s.t, err, "exit status 1", "silt %s: %s", line, output)
	require.Contains(s.t, string(output), words)
}

// background runs a command line until the test ends, and gives its stdout.
func (s *server) background(line string, more ...string) io.Reader {
	s.t.Helper()
	cmd := command(bounded(s.t), siltProgram, append(strings.Fields(line+" --server "+s.url()), more...)...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(s.t, err)
	require.NoError(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return stdout
}

// printed is a message as --json gives it.
type printed struct {
	ID, Text, Position, OrderKey, Transaction string
	Queue, Attempt                            int
	Time, Due                                 time.Time
	DeadLetter                                struct {
		Cause, Error, Topic, Group string
		Attempts                   int
	}
	Fates []struct{ Group, State string }
}

// messages runs a command line with --json.
func (s *server) messages(line string, more ...string) (all []printed) {
	s.t.Helper()
	for object := range strings.Lines(s.run(line+" --json", more...)) {
		var message printed
		require.NoError(s.t, json.Unmarshal([]byte(object), &message), object)
		all = append(all, message)
	}
	return all
}

func texts(messages []printed) string {
	var all []string
	for _, message := range messages {
		all = append(all, message.Text)
	}
	return strings.Join(all, " ")
}

func (s *server) group(topic, name string) *siltv1.Group {
	s.t.Helper()
	response, err := s.sdk.Admin().GetGroup(bounded(s.t), &siltv1.GetGroupRequest{Topic: topic, Name: name})
	require.NoError(s.t, err)
	return response.GetGroup()
}

// awaitDeadLetters waits until a topic's groups have at least so many.
func (s *server) awaitDeadLetters(topic string, count int) (letters []printed) {
	s.t.Helper()
	await(s.t, "the dead letters are listed", func() bool {
		letters = s.messages("dlq list", topic)
		return len(letters) >= count
	})
	return letters
}
