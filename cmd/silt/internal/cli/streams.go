package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/siltmq/silt/cmd/silt/internal/display"
	"github.com/siltmq/silt/cmd/silt/internal/human"
)

const (
	// writeGrace lets a reader that is slow, not stuck, take the last write whole.
	writeGrace = time.Second
	// Less output than this is probably being watched through a pipe, which progress would garble.
	bulkBytes = 1 << 20
)

// errClosedPipe ends the program without a word, as after `| head`.
var errClosedPipe = errors.New("stdout was closed")

func outputError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.EPIPE):
		return errClosedPipe
	}
	return fmt.Errorf("cannot print: %w", err)
}

// transfer is what a read or a write returned.
type transfer struct {
	count int
	err   error
}

// inBackground starts a call that may block on a standard stream. Nothing can
// wake such a call, so one that its caller gives up on is left to the process's exit.
func inBackground(call func() (int, error)) <-chan transfer {
	done := make(chan transfer, 1)
	go func() {
		count, err := call()
		done <- transfer{count, err}
	}()
	return done
}

// interruptibly waits for call until grace after ctx ends.
func interruptibly(ctx context.Context, grace time.Duration, call func() (int, error)) (int, error) {
	if ctx.Err() != nil {
		return 0, ctx.Err()
	}
	done := inBackground(call)
	select {
	case result := <-done:
		return result.count, result.err
	case <-ctx.Done():
	}
	select {
	case result := <-done:
		return result.count, result.err
	case <-time.After(grace):
		return 0, ctx.Err()
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(data []byte) (int, error) { return f(data) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

// output gives stdout for messages.
func (p *process) output(ctx context.Context) io.Writer {
	return writerFunc(func(data []byte) (int, error) {
		count, err := interruptibly(ctx, writeGrace, func() (int, error) { return p.stdout.Write(data) })
		return count, outputError(err)
	})
}

// stdoutIsClosed reports whether stdout is a pipe whose reader has gone.
func (p *process) stdoutIsClosed() bool {
	file, ok := p.stdout.(*os.File)
	if !ok {
		return false
	}
	watched := []unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLOUT}}
	_, err := unix.Poll(watched, 0)
	return err == nil && watched[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}

// tally counts messages for a progress line.
type tally struct{ messages, bytes atomic.Uint64 }

func (t *tally) add(messages, bytes int) {
	t.messages.Add(uint64(messages))
	t.bytes.Add(uint64(bytes))
}

// outputProgress shows how much has been printed, unless the messages themselves are on the screen.
func (p *process) outputProgress(verb string) (printed *tally, stop func()) {
	printed = &tally{}
	if display.IsTerminal(p.stdout) {
		return printed, func() {}
	}
	return printed, display.Progress(p.stderr, func(elapsed time.Duration) string {
		if printed.bytes.Load() < bulkBytes {
			return ""
		}
		return progressLine(verb, printed.messages.Load(), printed.bytes.Load(), elapsed)
	})
}

func progressLine(verb string, messages, bytes uint64, elapsed time.Duration) string {
	return fmt.Sprintf("%s %s (%s): %s", verb, human.Plural(messages, "message"), human.Size(bytes), human.Rate(messages, bytes, elapsed))
}
