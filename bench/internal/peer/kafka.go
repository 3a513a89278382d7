package peer

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/siltmq/silt/bench/internal/load"
)

type kafkaClient struct {
	address, topic string
	tally          *load.Tally
	producer       *kgo.Client
}

func openKafka(ctx context.Context, at endpoint, topic string, tally *load.Tally) (load.Client, error) {
	producer, err := kgo.NewClient(
		kgo.SeedBrokers(at.address()),
		kgo.DefaultProduceTopic(topic),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(load.MaxLead),
		kgo.DisableClientMetrics(),
	)
	if err != nil {
		return nil, err
	}
	if _, err := kadm.NewClient(producer).CreateTopic(ctx, 1, 1, nil, topic); err != nil {
		producer.Close()
		return nil, err
	}
	return &kafkaClient{at.address(), topic, tally, producer}, nil
}

func (k *kafkaClient) Send(ctx context.Context, body []byte) error {
	return k.producer.ProduceSync(ctx, &kgo.Record{Value: body}).FirstErr()
}

func (k *kafkaClient) Post(ctx context.Context, bodies [][]byte) error {
	done := func(_ *kgo.Record, err error) { k.tally.Settle(1, err) }
	records := make([]kgo.Record, len(bodies))
	for i, body := range bodies {
		records[i].Value = body
		k.producer.Produce(ctx, &records[i], done)
	}
	return nil
}

func (k *kafkaClient) Consume(ctx context.Context) error {
	consumer, err := kgo.NewClient(kgo.SeedBrokers(k.address), kgo.ConsumerGroup(k.topic), kgo.ConsumeTopics(k.topic),
		kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		fetches := consumer.PollFetches(ctx)
		select {
		case <-ctx.Done():
			return nil
		default:
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		k.tally.Consumed.Add(fetches.NumRecords())
	}
}

func (k *kafkaClient) Close(ctx context.Context) error {
	defer k.producer.Close()
	_, err := kadm.NewClient(k.producer).DeleteTopic(ctx, k.topic)
	return err
}
