// Package cli defines the commands of silt.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/siltmq/silt/cmd/silt/internal/display"
)

const (
	exitFailure = 1
	exitUsage   = 2
	// These two are what a shell reports when the signal itself ends a program.
	exitInterrupted = 128 + int(syscall.SIGINT)
	exitClosedPipe  = 128 + int(syscall.SIGPIPE)

	// timeout(1) signals its child and then the child's group; that is one request to stop.
	signalEcho = 50 * time.Millisecond
)

var errInterrupted = errors.New("interrupted")

// process is what a command sees of the outside. Its context ends at the first interrupt.
type process struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string
	// abort ends at the second interrupt, and bounds the clean-up after the first.
	abort context.Context
	// fromEnvironment names the flags that variables have set.
	fromEnvironment []string
}

// Main runs the process's command line and gives its exit status.
func Main() int {
	// Without this a closed stdout would end the process before it has settled its messages.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, stop := context.WithCancel(context.Background())
	abort, giveUp := context.WithCancel(context.Background())
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-interrupts
		first := time.Now()
		stop()
		for range interrupts {
			if time.Since(first) > signalEcho {
				break
			}
		}
		signal.Stop(interrupts)
		giveUp()
	}()

	p := process{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv, abort: abort}
	return p.run(ctx, os.Args[1:])
}

func (p *process) run(ctx context.Context, args []string) int {
	root := p.rootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if errors.Is(err, errClosedPipe) {
		return exitClosedPipe
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errInterrupted
	}
	p.notef("%s: %v", command.CommandPath(), err)
	p.blameEnvironment(err)
	if _, ok := errors.AsType[usageError](err); ok {
		p.notef("See '%s --help'.", command.CommandPath())
		return exitUsage
	}
	if errors.Is(err, errInterrupted) {
		return exitInterrupted
	}
	return exitFailure
}

// notef writes one line for the user on stderr.
func (p *process) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(p.stderr, display.Safe(fmt.Sprintf(format, args...)))
}

// usageError is a command line that makes no sense.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// both reports a failure along with one in the clean-up after it. Either may be nil.
func both(failure, cleanUp error) error {
	switch {
	case failure == nil:
		return cleanUp
	case cleanUp == nil || errors.Is(cleanUp, failure):
		return failure
	}
	// Only the clean-up's error is wrapped: after it, a closed pipe is no longer a quiet end.
	return fmt.Errorf("%s; then %w", failure.Error(), cleanUp)
}
