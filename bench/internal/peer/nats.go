package peer

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/siltmq/silt/bench/internal/load"
)

const natsInFlight = 4096

type natsClient struct {
	address, topic string
	tally          *load.Tally
	producer       jetstream.JetStream
}

func openNATS(ctx context.Context, at endpoint, topic string, tally *load.Tally) (load.Client, error) {
	producer, err := dialJetStream(at.address(),
		jetstream.WithPublishAsyncMaxPending(natsInFlight),
		jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *nats.Msg, *jetstream.PubAck) { tally.Acked.Add(1) }),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { tally.Fail(err) }),
	)
	if err != nil {
		return nil, err
	}
	if _, err := producer.CreateStream(ctx, jetstream.StreamConfig{Name: topic, Storage: jetstream.FileStorage}); err != nil {
		producer.Conn().Close()
		return nil, err
	}
	return &natsClient{at.address(), topic, tally, producer}, nil
}

func dialJetStream(address string, options ...jetstream.JetStreamOpt) (jetstream.JetStream, error) {
	conn, err := nats.Connect(address)
	if err != nil {
		return nil, err
	}
	stream, err := jetstream.New(conn, options...)
	if err != nil {
		conn.Close()
	}
	return stream, err
}

func (n *natsClient) Send(ctx context.Context, body []byte) error {
	_, err := n.producer.Publish(ctx, n.topic, body)
	return err
}

func (n *natsClient) Post(_ context.Context, bodies [][]byte) error {
	// By default a full window is an error after 200 ms, which a server that fsyncs can take.
	waitForRoom := jetstream.WithStallWait(load.Patience)
	for _, body := range bodies {
		if _, err := n.producer.PublishAsync(n.topic, body, waitForRoom); err != nil {
			return err
		}
	}
	return nil
}

func (n *natsClient) Consume(ctx context.Context) error {
	stream, err := dialJetStream(n.address)
	if err != nil {
		return err
	}
	defer stream.Conn().Close()
	consumer, err := stream.CreateConsumer(ctx, n.topic, jetstream.ConsumerConfig{
		Durable: n.topic, AckPolicy: jetstream.AckExplicitPolicy, AckWait: load.Patience, MaxAckPending: load.MaxLead,
	})
	if err != nil {
		return err
	}
	consuming, err := consumer.Consume(func(message jetstream.Msg) {
		if err := message.Ack(); err != nil {
			n.tally.Fail(err)
		}
		n.tally.Consumed.Add(1)
	}, jetstream.PullMaxMessages(natsInFlight))
	if err != nil {
		return err
	}
	defer consuming.Stop()
	<-ctx.Done()
	return nil
}

func (n *natsClient) Close(ctx context.Context) error {
	defer n.producer.Conn().Close()
	return n.producer.DeleteStream(ctx, n.topic)
}
