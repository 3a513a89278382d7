package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/siltmq/silt/cmd/silt/internal/printer"
	"github.com/siltmq/silt/pkg/client"
)

const (
	// stdinGrace ends the wait for a background process that holds a finished command's stdin.
	stdinGrace = time.Second
	// explainWaitAfter keeps quiet about a command that the same Ctrl-C has ended.
	explainWaitAfter = 300 * time.Millisecond
)

// execEach joins the group afresh for each message. Nothing is prefetched, so a
// slow command holds back no other member, and each ack is confirmed before the next command.
func (r *receiver) execEach(ctx context.Context) error {
	for acked := 0; r.count == 0 || acked < r.count; {
		received := false
		err := r.subscribed(ctx, 1, func(ctx context.Context, subscription *client.Subscription) error {
			deliveries, err := r.next(ctx, subscription)
			if err != nil {
				return err
			}
			received = true
			delivery := deliveries[0]
			switch err := r.exec(ctx, delivery); {
			case err == nil:
				subscription.Ack(delivery)
				acked++
			case r.stdoutIsClosed():
				return errClosedPipe
			case ctx.Err() != nil: // Ctrl-C reaches the command too, and is not the message's fault
			default:
				r.notef("queue %d, offset %d, attempt %d: %v; it will be retried", delivery.Queue, delivery.Offset, delivery.Attempt(), err)
				subscription.Retry(delivery)
			}
			return nil
		})
		if err != nil || !received {
			return err
		}
	}
	return nil
}

// exec lets the command finish after one interrupt, and kills it after two.
func (r *receiver) exec(ctx context.Context, delivery client.Delivery) error {
	command := exec.CommandContext(r.abort, "sh", "-c", r.script)
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(delivery.Body), r.stdout, r.stderr
	command.WaitDelay = stdinGrace
	// The prefix keeps these from setting the flags of a silt that the command runs.
	command.Env = os.Environ()
	for name, value := range map[string]any{
		"ID": delivery.ID(), "TOPIC": r.topic, "GROUP": r.group, "QUEUE": delivery.Queue, "OFFSET": delivery.Offset,
		"TIME": delivery.Time().UTC().Format(time.RFC3339Nano), "ATTEMPT": delivery.Attempt(), "TAG": delivery.Tag(),
		"KEYS":       string(printer.AppendKeys(nil, delivery.Keys())),
		"PROPERTIES": string(printer.AppendProperties(nil, delivery.Properties())),
	} {
		// An environment cannot hold NUL, which an id or a tag may.
		command.Env = append(command.Env, strings.ReplaceAll(fmt.Sprintf("SILT_MESSAGE_%s=%v", name, value), "\x00", "\uFFFD"))
	}
	finished := make(chan struct{})
	defer close(finished)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-finished:
		case <-time.After(explainWaitAfter):
			r.notef("Waiting for the command to finish; interrupt again to kill it.")
		}
	})()
	if err := command.Run(); !errors.Is(err, exec.ErrWaitDelay) {
		return err
	}
	return nil
}
