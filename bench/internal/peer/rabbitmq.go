package peer

import (
	"context"
	"errors"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/siltmq/silt/bench/internal/load"
)

const (
	rabbitInFlight = 1024
	rabbitPrefetch = 1000
	rabbitAckEvery = 100
)

var errNotConfirmed = errors.New("RabbitMQ did not confirm a message")

type rabbitQueueType string

type rabbitClient struct {
	address, queue string
	tally          *load.Tally
	conn           *amqp.Connection
	channel        *amqp.Channel
	unconfirmed    chan *amqp.DeferredConfirmation
	counting       sync.WaitGroup
}

func (t rabbitQueueType) open(_ context.Context, at endpoint, queue string, tally *load.Tally) (load.Client, error) {
	conn, channel, err := dialAMQP(at.address())
	if err != nil {
		return nil, err
	}
	_, err = channel.QueueDeclare(queue, true, false, false, false, amqp.Table{amqp.QueueTypeArg: string(t)})
	if err = errors.Join(err, channel.Confirm(false)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	r := &rabbitClient{
		address: at.address(), queue: queue, tally: tally, conn: conn, channel: channel,
		unconfirmed: make(chan *amqp.DeferredConfirmation, rabbitInFlight),
	}
	r.counting.Go(func() {
		for confirmation := range r.unconfirmed {
			tally.Settle(1, confirmed(confirmation.Wait()))
		}
	})
	return r, nil
}

func dialAMQP(address string) (*amqp.Connection, *amqp.Channel, error) {
	conn, err := amqp.Dial(address)
	if err != nil {
		return nil, nil, err
	}
	channel, err := conn.Channel()
	if err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn, channel, nil
}

func confirmed(ok bool) error {
	if !ok {
		return errNotConfirmed
	}
	return nil
}

func (r *rabbitClient) publish(body []byte) (*amqp.DeferredConfirmation, error) {
	return r.channel.PublishWithDeferredConfirm("", r.queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
}

func (r *rabbitClient) Send(ctx context.Context, body []byte) error {
	confirmation, err := r.publish(body)
	if err != nil {
		return err
	}
	ok, err := confirmation.WaitContext(ctx)
	if err != nil {
		return err
	}
	return confirmed(ok)
}

func (r *rabbitClient) Post(ctx context.Context, bodies [][]byte) error {
	for _, body := range bodies {
		confirmation, err := r.publish(body)
		if err != nil {
			return err
		}
		select {
		case r.unconfirmed <- confirmation:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (r *rabbitClient) Consume(ctx context.Context) (err error) {
	conn, channel, err := dialAMQP(r.address)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	if err := channel.Qos(rabbitPrefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := channel.ConsumeWithContext(ctx, r.queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for delivery := range deliveries {
		if delivery.DeliveryTag%rabbitAckEvery == 0 {
			if err := delivery.Ack(true); err != nil {
				return err
			}
		}
		r.tally.Consumed.Add(1)
	}
	if ctx.Err() == nil {
		return errors.New("RabbitMQ ended the subscription")
	}
	return nil
}

func (r *rabbitClient) Close(context.Context) error {
	_, err := r.channel.QueueDelete(r.queue, false, false, false)
	err = errors.Join(err, r.conn.Close())
	close(r.unconfirmed)
	r.counting.Wait()
	return err
}
