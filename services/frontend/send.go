package frontend

import (
	"context"
	"errors"
	"io"

	"github.com/siltmq/silt/pkg/batch"
	"github.com/siltmq/silt/pkg/bufpool"
	"github.com/siltmq/silt/pkg/refusal"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
	"github.com/siltmq/silt/services/internal/cluster"
)

// requestsAhead is how many requests of a send stream may await their answers before it is no longer read.
const requestsAhead = 256

// PrepareSend implements silt.v1.QueueService.
func (f *Frontend) PrepareSend(ctx context.Context, request *siltv1.PrepareSendRequest) (*siltv1.PrepareSendResponse, error) {
	topic, err := f.ensureTopic(ctx, request.GetNamespace(), request.GetTopic())
	if err != nil {
		return nil, err
	}
	return &siltv1.PrepareSendResponse{
		Queues: topic.GetQueues(), MaxBodyBytes: uint32(f.MaxBodyBytes), MaxBatchBytes: uint32(batch.MaxBytes(f.MaxBodyBytes)),
	}, nil
}

// Send implements silt.v1.QueueService.
func (f *Frontend) Send(ctx context.Context, request *siltv1.SendRequest) (*siltv1.SendResponse, error) {
	if request.GetMessage() == nil {
		return nil, refusal.Invalid.Errorf(`the request has no message; for an empty one give "message": {}`)
	}
	stored, err := f.SendBatch(ctx, &siltv1.SendBatchRequest{
		Namespace: request.GetNamespace(), Topic: request.GetTopic(), Queue: request.Queue, Messages: []*siltv1.Message{request.GetMessage()},
	})
	if err != nil {
		return nil, err
	}
	return &siltv1.SendResponse{Id: stored.GetIds()[0], Queue: stored.Queue, Offset: stored.Offset}, nil
}

// SendBatch implements silt.v1.QueueService.
func (f *Frontend) SendBatch(ctx context.Context, request *siltv1.SendBatchRequest) (*siltv1.SendBatchResponse, error) {
	stored, ticket, err := f.appendPlain(ctx, request)
	if err == nil {
		err = f.Shard.AwaitSend(ctx, ticket)
	}
	if err != nil {
		return nil, err
	}
	return stored, nil
}

func (f *Frontend) appendPlain(ctx context.Context, request *siltv1.SendBatchRequest) (*siltv1.SendBatchResponse, cluster.Ticket, error) {
	packed, ids, err := pack(request.GetMessages(), f.MaxBodyBytes)
	if err != nil {
		return nil, 0, err
	}
	defer bufpool.Put(packed)
	queue := request.GetQueue()
	topic, err := f.findTopic(request.GetNamespace(), request.GetTopic())
	if err != nil && queue == 0 { // a topic made now would have no other queue
		topic, err = f.ensureTopic(ctx, request.GetNamespace(), request.GetTopic())
	}
	if err != nil {
		return nil, 0, err
	}
	if request.Queue == nil && topic.GetQueues() > 1 {
		queue = f.nextQueue(topic)
	} else if err := checkQueue(topic, queue); err != nil {
		return nil, 0, err
	}
	offset, ticket, err := f.Shard.Append(ctx, topic.GetId(), queue, packed)
	return &siltv1.SendBatchResponse{Ids: ids, Queue: &queue, Offset: &offset}, ticket, err
}

func (f *Frontend) appendPacked(ctx context.Context, to *siltv1.Destination, packed batch.Batch) (*siltv1.SendBatchResponse, cluster.Ticket, error) {
	if err := packed.Admit(f.MaxBodyBytes); err != nil {
		return nil, 0, err
	}
	topic, err := f.ensureTopic(ctx, to.GetNamespace(), to.GetTopic())
	if err != nil {
		return nil, 0, err
	}
	queue := to.GetQueue() % topic.GetQueues()
	offset, ticket, err := f.Shard.Append(ctx, topic.GetId(), queue, packed)
	return &siltv1.SendBatchResponse{Queue: &queue, Offset: &offset, Queues: topic.GetQueues()}, ticket, err
}

type sendStream = stream[siltv1.SendStreamRequest, siltv1.SendStreamResponse]

// answer is the results of one request of a send stream, which may go out once its ticket is reached.
type answer struct {
	results []*siltv1.SendResult
	ticket  cluster.Ticket
}

func (a *answer) add(stored *siltv1.SendBatchResponse, ticket cluster.Ticket, err error) {
	if err != nil {
		a.results = append(a.results, &siltv1.SendResult{Outcome: &siltv1.SendResult_Failure{Failure: refusal.ToFailure(err)}})
		return
	}
	a.results = append(a.results, &siltv1.SendResult{Outcome: &siltv1.SendResult_Stored{Stored: stored}})
	a.ticket = max(a.ticket, ticket)
}

// serveSends appends on one goroutine while another waits for the disk and answers.
func (f *Frontend) serveSends(ctx context.Context, stream sendStream) error {
	reading, stopReading := f.readUntilDrained(ctx, stream.Interrupt)
	defer stopReading(nil)
	answers, answered := make(chan answer, requestsAhead), make(chan error, 1)
	go func() {
		err := f.answerSends(ctx, answers, stream)
		stopReading(err)
		answered <- err
	}()
	err := f.takeSends(reading, answers, stream)
	if close(answers); err != nil {
		stopReading(err) // or a client that does not read would keep the answers waiting
	}
	if failure := <-answered; failure != nil {
		return failure
	}
	return err
}

func (f *Frontend) takeSends(ctx context.Context, answers chan<- answer, stream sendStream) error {
	for {
		request, err := receive(ctx, stream)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		next, err := f.appendAll(ctx, request)
		bufpool.Put(request.GetPacked())
		if err != nil {
			return err
		}
		select {
		case answers <- next:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (f *Frontend) appendAll(ctx context.Context, request *siltv1.SendStreamRequest) (next answer, err error) {
	if count := len(request.GetBatches()) + len(request.GetDestinations()); count > batch.MaxMessages {
		return next, refusal.TooLarge.Errorf("%d batches are over the limit of %d in one request", count, batch.MaxMessages)
	}
	// The request's framing is checked first, so that a stream that ends over it has stored none of it.
	batches, rest := make([]batch.Batch, len(request.GetDestinations())), request.GetPacked()
	for i := range batches {
		if batches[i], rest, err = batch.Cut(rest); err != nil {
			return next, err
		}
	}
	if len(rest) > 0 {
		return next, refusal.Invalid.Errorf("the request has %d packed bytes more than its %d destinations take", len(rest), len(batches))
	}
	for _, plain := range request.GetBatches() {
		next.add(f.appendPlain(ctx, plain))
	}
	for i, packed := range batches {
		next.add(f.appendPacked(ctx, request.GetDestinations()[i], packed))
	}
	return next, nil
}

// answerSends answers together all the requests that one commit covers.
func (f *Frontend) answerSends(ctx context.Context, answers <-chan answer, stream sendStream) error {
	for due := range answers {
		for waiting := len(answers); waiting > 0; waiting-- {
			more := <-answers
			due.results, due.ticket = append(due.results, more.results...), max(due.ticket, more.ticket)
		}
		if err := f.Shard.AwaitSend(ctx, due.ticket); err != nil {
			return err
		}
		if err := stream.Send(&siltv1.SendStreamResponse{Results: due.results}); err != nil {
			return err
		}
	}
	return nil
}
