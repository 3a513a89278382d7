// Package peer runs the queues that Silt is compared with, and drives each through its usual Go client.
package peer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/siltmq/silt/bench/internal/load"
	"github.com/siltmq/silt/bench/internal/proc"
	"github.com/siltmq/silt/bench/internal/report"
)

// Peer is one queue in one configuration.
type Peer struct {
	Name string
	// Fsyncs tells whether it syncs a message to disk before it replies.
	Fsyncs bool

	script script
	open   func(ctx context.Context, at endpoint, topic string, tally *load.Tally) (load.Client, error)
}

// script names a file in peers/. The ports avoid the usual ones, which a developer's own servers may have.
type script struct {
	name, port string
	onJVM      bool
}

// endpoint holds the NAME=value lines that a script prints once its server is ready.
type endpoint map[string]string

func (e endpoint) address() string { return e["ADDRESS"] }

var (
	kafkaScript    = script{"kafka", "19092", true}
	natsScript     = script{"nats", "14222", false}
	rocketmqScript = script{"rocketmq", "19876", true}
	rabbitmqScript = script{"rabbitmq", "5772", false}
)

// All lists the peers.
var All = []Peer{
	{report.KafkaFsync, true, kafkaScript, openKafka},
	{report.Kafka, false, kafkaScript, openKafka},
	{report.NATSFsync, true, natsScript, openNATS},
	{report.NATS, false, natsScript, openNATS},
	{report.RocketMQFsync, true, rocketmqScript, openRocketMQ},
	{report.RocketMQ, false, rocketmqScript, openRocketMQ},
	{report.RabbitQuorum, true, rabbitmqScript, rabbitQueueType("quorum").open},
	{report.RabbitClassic, false, rabbitmqScript, rabbitQueueType("classic").open},
}

// NeedsPriming tells whether the peer reaches its speed only once a JIT compiler has seen it under load.
func (p Peer) NeedsPriming() bool { return p.script.onJVM }

// Serve installs the peer under work if need be, starts it on empty data and calls use.
// Whatever happens, it then stops the peer and removes the data.
func (p Peer) Serve(ctx context.Context, work string, use func(load.System)) (err error) {
	// A benchmark that was killed may have left its server or its data.
	if _, err := p.control(ctx, "stop", work); err != nil {
		return err
	}
	defer func() {
		_, stopErr := p.control(context.WithoutCancel(ctx), "stop", work)
		err = errors.Join(err, stopErr)
	}()
	at, err := p.control(ctx, "start", work)
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(at["SERVER_PID"])
	if err != nil {
		return fmt.Errorf("read the pid of %s: %w", p.Name, err)
	}
	use(load.System{Name: p.Name, PID: pid, Open: func(ctx context.Context, topic string, tally *load.Tally) (load.Client, error) {
		return p.open(ctx, at, topic, tally)
	}})
	return nil
}

func (p Peer) control(ctx context.Context, action, work string) (endpoint, error) {
	cmd := proc.Command(ctx, filepath.Join("peers", p.script.name+".sh"), action, filepath.Join(work, p.script.name), p.script.port)
	flush := "FLUSH="
	if p.Fsyncs {
		flush += "sync"
	}
	var problems bytes.Buffer
	cmd.Env, cmd.Stderr = append(os.Environ(), flush), &problems
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w: %s", action, p.Name, err, bytes.TrimSpace(problems.Bytes()))
	}
	at := endpoint{}
	for line := range strings.FieldsSeq(string(output)) {
		name, value, _ := strings.Cut(line, "=")
		at[name] = value
	}
	return at, nil
}
