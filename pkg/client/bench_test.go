package client_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/siltmq/silt/pkg/client"
	"github.com/siltmq/silt/silttest"
)

// workload is a server, and incompressible bodies to send to it.
type workload struct {
	*client.Client
	b     *testing.B
	noise []byte
	size  int
	// dress gives message i its attributes.
	dress func(m client.Message, i int) client.Message
}

func newWorkload(b *testing.B, size int) *workload {
	w := &workload{Client: silttest.Start(b, silttest.WithSegmentBytes(64<<20)).Client(), b: b, noise: make([]byte, 1<<20+size), size: size}
	_, _ = rand.Read(w.noise)
	b.SetBytes(int64(size))
	b.ReportAllocs()
	return w
}

func (w *workload) message(i int) client.Message {
	m := client.Message{Body: w.noise[i*w.size%(1<<20):][:w.size]}
	if w.dress != nil {
		return w.dress(m, i)
	}
	return m
}

func (w *workload) fill(topics []string, count int, done func(client.Result, error)) {
	ctx := w.b.Context()
	for i := range count {
		if err := w.SendAsync(ctx, topics[i%len(topics)], w.message(i), done); err != nil {
			w.b.Fatal(err)
		}
	}
	require.NoError(w.b, w.Flush(ctx))
}

func (w *workload) measure(run func()) {
	w.b.ResetTimer()
	run()
	w.b.StopTimer()
	w.b.ReportMetric(float64(w.b.N)/w.b.Elapsed().Seconds(), "msgs/s")
}

func atBothSizes(b *testing.B, run func(*testing.B, *workload)) {
	for _, size := range []int{128, 1024} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) { run(b, newWorkload(b, size)) })
	}
}

func BenchmarkSendAsync(b *testing.B) {
	atBothSizes(b, func(b *testing.B, w *workload) {
		w.measure(func() { w.fill([]string{topic}, b.N, func(client.Result, error) {}) })
	})
}

func BenchmarkSendToManyTopics(b *testing.B) {
	w := newWorkload(b, 1024)
	topics := make([]string, min(b.N, 10_000))
	for i := range topics {
		topics[i] = fmt.Sprint("topic-", i)
	}
	w.fill(topics, len(topics), nil)
	w.measure(func() { w.fill(topics, b.N, nil) })
}

func BenchmarkSend(b *testing.B) {
	for _, senders := range []int{1, 64} {
		b.Run(fmt.Sprint(senders, "senders"), func(b *testing.B) {
			w := newWorkload(b, 128)
			w.fill([]string{topic}, 1, nil)
			w.inParallel(senders, func(m client.Message) error {
				_, err := w.Send(b.Context(), topic, m)
				return err
			})
		})
	}
}

func (w *workload) inParallel(senders int, send func(client.Message) error) {
	var sent atomic.Int64
	w.measure(func() {
		var sending errgroup.Group
		for range senders {
			sending.Go(func() (err error) {
				for i := int(sent.Add(1)); i <= w.b.N && err == nil; i = int(sent.Add(1)) {
					err = send(w.message(i))
				}
				return err
			})
		}
		require.NoError(w.b, sending.Wait())
	})
}

func BenchmarkTransactions(b *testing.B) {
	w := newWorkload(b, 1024)
	w.inParallel(1024, func(m client.Message) error {
		transaction, err := w.Begin(b.Context(), topic, producerGroup, m)
		if err != nil {
			return err
		}
		return transaction.Commit(b.Context())
	})
}

// BenchmarkFeatures sends, consumes and acks at the same time.
func BenchmarkFeatures(b *testing.B) {
	keys := make([]string, 1000)
	for i := range keys {
		keys[i] = fmt.Sprint("key-", i)
	}
	keyed := func(m client.Message, i int) client.Message { m.OrderKey = keys[i%len(keys)]; return m }
	properties := []map[string]any{{"region": "eu", "amount": int64(500)}, {"region": "us", "amount": int64(5)}}
	for _, feature := range []struct {
		name   string
		dress  func(client.Message, int) client.Message
		option client.ConsumeOption
		// every is how many messages are sent for each that is consumed.
		every int
	}{
		{"plain", nil, client.WithConcurrency(1), 1},
		{"ordered", keyed, client.WithConcurrency(1), 1},
		{"ordered-concurrent", keyed, client.WithConcurrency(8), 1},
		{"tags", func(m client.Message, i int) client.Message { m.Tag = keys[i%2]; return m }, client.WithTags(keys[0]), 2},
		{"sql", func(m client.Message, i int) client.Message { m.Properties = properties[i%2]; return m }, client.WithSQL("amount > 100"), 2},
		{"delayed", func(m client.Message, _ int) client.Message { m.Delay = 100 * time.Millisecond; return m }, client.WithConcurrency(1), 1},
		{"deduplicated", func(m client.Message, i int) client.Message { m.DedupID = strconv.Itoa(i); return m }, client.WithConcurrency(1), 1},
	} {
		b.Run(feature.name, func(b *testing.B) {
			w := newWorkload(b, 1024)
			w.dress = feature.dress
			w.measure(func() {
				wait := inBackground(func() error {
					return w.Consume(b.Context(), topic, group, func(context.Context, *client.Delivery) error { return nil },
						feature.option, client.ReuseBuffers(), client.WithMaxMessages((b.N+feature.every-1)/feature.every))
				})
				w.fill([]string{topic}, b.N, func(client.Result, error) {})
				require.NoError(b, wait())
			})
		})
	}
}

func BenchmarkConsume(b *testing.B) {
	for name, options := range map[string][]client.ConsumeOption{"keep": nil, "reuse": {client.ReuseBuffers()}} {
		b.Run(name, func(b *testing.B) {
			atBothSizes(b, func(b *testing.B, w *workload) {
				w.fill([]string{topic}, b.N, nil)
				handler := func(context.Context, *client.Delivery) error { return nil }
				w.measure(func() {
					require.NoError(b, w.Consume(b.Context(), topic, group, handler, append(options, client.WithMaxMessages(b.N))...))
				})
			})
		})
	}
}

func BenchmarkSubscribe(b *testing.B) {
	atBothSizes(b, func(b *testing.B, w *workload) {
		w.fill([]string{topic}, b.N, nil)
		w.measure(func() {
			subscription, err := w.Subscribe(b.Context(), topic, group, client.ReuseBuffers())
			require.NoError(b, err)
			for taken := 0; taken < b.N; {
				deliveries, err := subscription.Next(b.Context())
				require.NoError(b, err)
				taken += len(deliveries)
				subscription.Ack(deliveries...)
			}
			require.NoError(b, subscription.Close())
		})
	})
}

func BenchmarkRead(b *testing.B) {
	atBothSizes(b, func(b *testing.B, w *workload) {
		w.fill([]string{topic}, b.N, nil)
		w.measure(func() {
			for _, err := range w.Read(b.Context(), topic, client.ReuseBuffers()) {
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	})
}
