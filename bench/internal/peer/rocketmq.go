package peer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"github.com/siltmq/silt/bench/internal/load"
)

const (
	rocketSenders = 8
	rocketQueues  = 4
	rocketPull    = 1024
)

type rocketClient struct {
	// nameServer is given to every client: without one, they look up a public host.
	nameServer primitive.NsResolver
	topic      string
	tally      *load.Tally
	producer   rocketmq.Producer
	batches    chan []*primitive.Message
	senders    sync.WaitGroup
}

func openRocketMQ(ctx context.Context, at endpoint, topic string, tally *load.Tally) (load.Client, error) {
	rlog.SetLogLevel("fatal")
	r := &rocketClient{
		nameServer: primitive.NewPassthroughResolver([]string{at.address()}),
		topic:      topic, tally: tally, batches: make(chan []*primitive.Message, rocketSenders),
	}
	err := r.createTopic(ctx, at["BROKER_ADDRESS"])
	if err != nil {
		return nil, err
	}
	r.producer, err = rocketmq.NewProducer(producer.WithNsResolver(r.nameServer),
		producer.WithGroupName(topic), producer.WithInstanceName(topic+"-producer"), producer.WithSendMsgTimeout(load.Patience))
	if err != nil {
		return nil, err
	}
	if err := r.producer.Start(); err != nil {
		return nil, err
	}
	for range rocketSenders {
		r.senders.Go(func() {
			for batch := range r.batches {
				tally.Settle(len(batch), r.send(ctx, batch...))
			}
		})
	}
	return r, nil
}

func (r *rocketClient) createTopic(ctx context.Context, broker string) (err error) {
	tools, err := admin.NewAdmin(admin.WithResolver(r.nameServer))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tools.Close()) }()
	err = tools.CreateTopic(ctx, admin.WithTopicCreate(r.topic), admin.WithBrokerAddrCreate(broker),
		admin.WithReadQueueNums(rocketQueues), admin.WithWriteQueueNums(rocketQueues))
	if err != nil {
		return err
	}
	// The name server hears of the topic a moment later, and answers with an error until then.
	return load.Poll(ctx, 50*time.Millisecond, func() (bool, error) {
		queues, _ := tools.FetchPublishMessageQueues(ctx, r.topic)
		return len(queues) > 0, nil
	})
}

func (r *rocketClient) send(ctx context.Context, messages ...*primitive.Message) error {
	result, err := r.producer.SendSync(ctx, messages...)
	if err == nil && result.Status != primitive.SendOK {
		return fmt.Errorf("RocketMQ answered a send with status %d", result.Status)
	}
	return err
}

func (r *rocketClient) Send(ctx context.Context, body []byte) error {
	return r.send(ctx, primitive.NewMessage(r.topic, body))
}

func (r *rocketClient) Post(ctx context.Context, bodies [][]byte) error {
	batch := make([]*primitive.Message, len(bodies))
	for i, body := range bodies {
		batch[i] = primitive.NewMessage(r.topic, body)
	}
	select {
	case r.batches <- batch:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *rocketClient) Consume(ctx context.Context) error {
	push, err := rocketmq.NewPushConsumer(consumer.WithNsResolver(r.nameServer),
		consumer.WithGroupName(r.topic), consumer.WithInstance(r.topic+"-consumer"),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithPullBatchSize(rocketPull), consumer.WithConsumeMessageBatchMaxSize(rocketPull),
		// Past these two limits the client stops pulling for 50 ms.
		consumer.WithPullThresholdForQueue(load.MaxLead), consumer.WithConsumeConcurrentlyMaxSpan(load.MaxLead))
	if err != nil {
		return err
	}
	err = push.Subscribe(r.topic, consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		r.tally.Consumed.Add(len(messages))
		return consumer.ConsumeSuccess, nil
	})
	if err != nil {
		return err
	}
	if err := push.Start(); err != nil {
		return err
	}
	<-ctx.Done()
	return push.Shutdown()
}

// Close leaves the topic, since deleting one frees nothing of RocketMQ's shared log.
func (r *rocketClient) Close(context.Context) error {
	close(r.batches)
	r.senders.Wait()
	return r.producer.Shutdown()
}
