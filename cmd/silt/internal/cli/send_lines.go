package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/siltmq/silt/cmd/silt/internal/display"
	"github.com/siltmq/silt/cmd/silt/internal/human"
	"github.com/siltmq/silt/cmd/silt/internal/lines"
	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/client"
)

const (
	// readBytes keeps what one read brings in within the processor's cache.
	readBytes = 256 << 10
	// A chunk is full at either limit. They are large because each chunk waits out an fsync.
	chunkBytes    = 8 << 20
	chunkMessages = 1 << 16
)

// sendLines sends one chunk of lines while it gathers the next. A chunk goes only
// once the one before it is stored, so whatever fails, what is stored is the start of the input.
func (s *sender) sendLines(ctx context.Context, template client.Message, raw bool) error {
	maxBody, err := s.client.MaxBodyBytes(ctx, s.topic)
	if err != nil {
		return err
	}
	var sent tally
	if display.IsTerminal(s.stdin) {
		s.notef("Each line is a message. Ctrl-D ends the input.")
	} else {
		defer display.Progress(s.stderr, func(elapsed time.Duration) string {
			return progressLine("sent", sent.messages.Load(), sent.bytes.Load(), elapsed)
		})()
	}

	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	g := &gatherer{source: s.stdin, template: template, ready: make(chan *chunk), filling: &chunk{}, spare: &chunk{}}
	var readErr, sendErr error
	go func() {
		defer close(g.ready)
		readErr = g.gather(reading, maxBody, raw)
	}()
	for next := range g.ready {
		if sendErr == nil {
			if sendErr = s.sendChunk(next, &sent); sendErr != nil {
				stopReading()
			}
		}
	}
	if err = sendErr; err == nil {
		err = readErr
	}
	if err != nil {
		return fmt.Errorf("%w; %s acknowledged", err, human.Plural(sent.messages.Load(), "message"))
	}
	return nil
}

func (s *sender) sendChunk(next *chunk, sent *tally) error {
	stored, err := s.send(next.messages)
	sent.add(stored, len(next.bodies))
	printErr := s.flush()
	if err == nil {
		return printErr
	}
	first, last := next.lines[stored], next.lines[len(next.lines)-1]
	if s.abort.Err() != nil {
		return fmt.Errorf("lines %d to %d may or may not be stored: %w", first, last, errInterrupted)
	}
	if errors.Is(err, client.ErrUnavailable) && first < last {
		return fmt.Errorf("lines %d to %d: %w", first, last, err)
	}
	// Deduplication ids scatter the lines over the queues, which fail separately.
	if failed := &next.messages[stored]; failed.DedupID != "" && failed.OrderKey == "" && s.producerGroup == "" && first < last {
		return fmt.Errorf("line %d (some up to line %d may be stored): %w", first, last, err)
	}
	return fmt.Errorf("line %d: %w", first, err)
}

// chunk is consecutive messages, with the memory of their bodies and their line numbers.
type chunk struct {
	messages []client.Message
	lines    []uint64
	bodies   []byte
}

// gatherer fills one chunk while the other is being sent.
type gatherer struct {
	source   io.Reader
	template client.Message
	// ready is unbuffered, so that taking a chunk gives back the one before it.
	ready          chan *chunk
	filling, spare *chunk
}

// gather hands over every line up to the end of the input, a bad line, or the end of ctx.
func (g *gatherer) gather(ctx context.Context, maxBody int, raw bool) error {
	defer g.handOver()
	input := lines.NewReader(readerFunc(func(data []byte) (int, error) { return g.read(ctx, data) }), maxBody, raw)
	for dedupID := g.template.DedupID; ; {
		body, err := input.Next()
		if err == nil && dedupID != "" {
			g.template.DedupID, err = dedupIDOfLine(dedupID, input.Number())
		}
		switch {
		case err == nil:
		case errors.Is(err, io.EOF):
			return nil
		default:
			return fmt.Errorf("line %d: %w", input.Number(), err)
		}
		c := g.filling
		start := len(c.bodies)
		c.bodies = append(c.bodies, body...)
		g.template.Body = c.bodies[start:]
		c.messages, c.lines = append(c.messages, g.template), append(c.lines, input.Number())
		if len(c.bodies) >= chunkBytes || len(c.messages) == chunkMessages {
			g.handOver()
		}
	}
}

// dedupIDOfLine keeps the lines of one input from being duplicates of each other.
// A dash would make line 2 of "job" a duplicate of "job-2".
func dedupIDOfLine(id string, line uint64) (string, error) {
	if line > 1 {
		id += "#" + strconv.FormatUint(line, 10)
	}
	if len(id) > batch.MaxLabelBytes {
		return "", fmt.Errorf("with the line's number, --dedup-id is over the limit of %d bytes", batch.MaxLabelBytes)
	}
	return id, nil
}

// read keeps what has been gathered on offer while it waits for input, so that a slow line goes out at once.
func (g *gatherer) read(ctx context.Context, data []byte) (int, error) {
	if ctx.Err() != nil {
		return 0, errInterrupted
	}
	done := inBackground(func() (int, error) { return g.source.Read(data[:min(len(data), readBytes)]) })
	for {
		offer := g.ready
		if len(g.filling.messages) == 0 {
			offer = nil
		}
		select {
		case offer <- g.filling:
			g.swap()
		case result := <-done:
			return result.count, result.err
		case <-ctx.Done():
			return 0, errInterrupted
		}
	}
}

func (g *gatherer) handOver() {
	if len(g.filling.messages) > 0 {
		g.ready <- g.filling
		g.swap()
	}
}

func (g *gatherer) swap() {
	c := g.spare
	*c = chunk{messages: c.messages[:0], lines: c.lines[:0], bodies: c.bodies[:0]}
	g.filling, g.spare = c, g.filling
}
