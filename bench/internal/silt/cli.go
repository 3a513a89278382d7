package silt

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/bench/internal/proc"
	"github.com/siltmq/silt/bench/internal/report"
)

// cliTrial sends a file of lines with `silt send`, and takes them back with `silt recv`.
type cliTrial struct {
	*server
	size          int
	lines         int64
	input, output string
}

func (v *server) measureCLI(ctx context.Context, size int, fileBytes int64) {
	t := cliTrial{v, size, max(1, fileBytes/int64(size)), v.suite.path("lines.in"), v.suite.path("lines.out")}
	sendKey := report.Key{System: v.name, Workload: report.CLISend, Size: size}
	recvKey := report.Key{System: v.name, Workload: report.CLIRecv, Size: size}
	results := v.suite.Plan.Results
	err := t.writeInput()
	for round := 0; round < v.suite.Plan.Rounds && err == nil; round++ {
		var sent, received report.Sample
		if sent, received, err = t.round(ctx, fmt.Sprintf("cli-%d-%d", size, round), sendKey, recvKey); err == nil {
			results.Record(sendKey, sent, nil)
			results.Record(recvKey, received, nil)
		}
	}
	if err != nil {
		results.Record(sendKey, nil, err)
		results.Record(recvKey, nil, err)
	}
}

func (t cliTrial) writeInput() error {
	file, err := os.Create(t.input)
	if err != nil {
		return err
	}
	writer, bodies := bufio.NewWriterSize(file, report.MiB), load.NewBodies(t.size)
	line := make([]byte, t.size+1)
	for range t.lines {
		copy(line, bodies.Next())
		for i := bytes.IndexByte(line[:t.size], '\n'); i >= 0; i = bytes.IndexByte(line[:t.size], '\n') {
			line[i] = ' '
		}
		line[t.size] = '\n'
		_, _ = writer.Write(line) // Flush reports the error
	}
	return errors.Join(writer.Flush(), file.Close())
}

func (t cliTrial) round(ctx context.Context, topic string, sendKey, recvKey report.Key) (sent, received report.Sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, load.Patience)
	defer cancel()
	input, err := os.Open(t.input)
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, input.Close()) }()
	output, err := os.Create(t.output)
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, output.Close(), os.Remove(t.output)) }()

	send := t.suite.command(ctx, "send", topic, "--raw", "--server", t.url)
	send.Stdin = input
	if sent, err = t.time(ctx, sendKey, send); err != nil {
		return nil, nil, err
	}
	recv := t.suite.command(ctx, "recv", topic, "--group", groupName, "--count", strconv.FormatInt(t.lines, 10), "--server", t.url)
	recv.Stdout = output
	if received, err = t.time(ctx, recvKey, recv); err != nil {
		return nil, nil, err
	}
	if difference, err := proc.Command(ctx, "cmp", t.input, t.output).CombinedOutput(); err != nil {
		return nil, nil, fmt.Errorf("compare what silt recv printed with what was sent: %w: %s", err, difference)
	}
	return sent, received, t.finishTopic(ctx, topic, t.lines, true)
}

// time measures a command from its start until it has exited and offload has caught up.
func (t cliTrial) time(ctx context.Context, key report.Key, cmd *exec.Cmd) (report.Sample, error) {
	var problems bytes.Buffer
	cmd.Stderr = &problems
	load.Quiesce()
	return t.includingOffload(ctx, key, func(finish func() error) (report.Sample, error) {
		cost, err := proc.Watch(func() error {
			if err := cmd.Run(); err != nil {
				return fmt.Errorf("silt %s: %w: %s", cmd.Args[1], err, &problems)
			}
			return finish()
		}, t.pid())
		if err != nil {
			return nil, err
		}
		return load.RateSample(t.lines, cost.Elapsed, cost.Usage[t.pid()], cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()), nil
	})
}
