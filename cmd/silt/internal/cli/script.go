package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/siltmq/silt/cmd/silt/internal/printer"
	"github.com/siltmq/silt/pkg/client"
)

const (
	// pipeGrace ends the wait for a background process that holds a finished command's pipes.
	pipeGrace = time.Second
	// explainWaitAfter keeps quiet about a command that the same Ctrl-C has ended.
	explainWaitAfter = 300 * time.Millisecond
	// stderrTailBytes fits, with the exit status, in what the server keeps of an error.
	stderrTailBytes = 900
)

// script is a user's shell command that takes a message.
type script struct {
	*process
	text, topic, group string
}

// scriptError is how a command failed, and the end of its stderr.
type scriptError struct {
	status error
	stderr string
}

func (e scriptError) Error() string {
	if e.stderr == "" {
		return e.status.Error()
	}
	return e.status.Error() + ": " + e.stderr
}

// withoutStderr is for the user, who has just seen it.
func withoutStderr(err error) error {
	if failure, ok := errors.AsType[scriptError](err); ok {
		return failure.status
	}
	return err
}

// on lets the command finish after one interrupt, and kills it after two.
func (s script) on(ctx context.Context, delivery *client.Delivery, stdout io.Writer) error {
	stderr := tail{limit: stderrTailBytes}
	command := exec.CommandContext(s.abort, "sh", "-c", s.text)
	command.Stdin, command.Stdout = bytes.NewReader(delivery.Body), stdout
	command.Stderr = writerFunc(func(data []byte) (int, error) {
		_, _ = s.stderr.Write(data) // a closed stderr is not the message's fault
		return stderr.Write(data)
	})
	command.WaitDelay = pipeGrace
	command.Env = s.environment(delivery)
	finished := make(chan struct{})
	defer close(finished)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-finished:
		case <-time.After(explainWaitAfter):
			s.notef("Waiting for the command to finish; interrupt again to kill it.")
		}
	})()
	if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return scriptError{err, strings.TrimSpace(strings.ToValidUTF8(string(stderr.bytes()), ""))}
	}
	return nil
}

// environment sets every variable, so that none is inherited from the message of an outer recv.
func (s script) environment(delivery *client.Delivery) []string {
	var due, ttl, deadLetter string
	if moment := delivery.Due(); !moment.IsZero() {
		due = moment.UTC().Format(time.RFC3339Nano)
	}
	if delivery.TTL() != 0 {
		ttl = printer.Seconds(delivery.TTL())
	}
	if death := delivery.DeadLetter(); death != nil {
		deadLetter = string(printer.AppendDeadLetter(nil, death))
	}
	variables := os.Environ()
	for name, value := range map[string]any{
		"ID": delivery.ID(), "TOPIC": s.topic, "GROUP": s.group, "QUEUE": delivery.Queue, "OFFSET": delivery.Offset, "POSITION": delivery.Position(),
		"TIME": delivery.Time().UTC().Format(time.RFC3339Nano), "ATTEMPT": delivery.Attempt(), "TAG": delivery.Tag(),
		"ORDER_KEY": delivery.OrderKey(), "DEDUP_ID": delivery.DedupID(), "PRIORITY": delivery.Priority(), "DUE": due, "TTL": ttl,
		"KEYS":        string(printer.AppendKeys(nil, delivery.Keys())),
		"PROPERTIES":  string(printer.AppendProperties(nil, delivery.Properties())),
		"DEAD_LETTER": deadLetter,
	} {
		// The prefix keeps these from setting the flags of a silt that the command runs.
		// An environment cannot hold NUL, which an id or a tag may.
		variables = append(variables, strings.ReplaceAll(fmt.Sprintf("SILT_MESSAGE_%s=%v", name, value), "\x00", "\uFFFD"))
	}
	return variables
}

// tail keeps the last so many bytes written to it.
type tail struct {
	limit int
	kept  []byte
}

func (t *tail) Write(data []byte) (int, error) {
	if t.kept = append(t.kept, data...); len(t.kept) > 2*t.limit {
		t.kept = append(t.kept[:0], t.bytes()...)
	}
	return len(data), nil
}

func (t *tail) bytes() []byte { return t.kept[max(0, len(t.kept)-t.limit):] }
