package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/siltmq/silt/pkg/client"
)

// These examples need a running server, so they are compiled but not run. The programs in examples/ are run.

func ExampleClient_Send() {
	silt, err := client.New("127.0.0.1:7450")
	if err != nil {
		log.Fatal(err)
	}
	result, err := silt.Send(context.Background(), "orders", client.Message{
		Body:       []byte(`{"item": "tea"}`),
		Tag:        "created",
		Properties: map[string]any{"region": "eu", "quantity": 2},
	})
	fmt.Println(result.ID(), result.Offset, err, silt.Close())
}

func ExampleClient_Consume() {
	silt, err := client.New("127.0.0.1:7450")
	if err != nil {
		log.Fatal(err)
	}
	err = silt.Consume(context.Background(), "orders", "billing", func(_ context.Context, order *client.Delivery) error {
		fmt.Printf("%s (attempt %d)\n", order.Body, order.Attempt())
		return nil
	}, client.WithConcurrency(8), client.WithMaxMessages(100))
	fmt.Println(err, silt.Close())
}

func ExampleClient_Subscribe() {
	silt, err := client.New("127.0.0.1:7450")
	if err != nil {
		log.Fatal(err)
	}
	subscription, err := silt.Subscribe(context.Background(), "orders", "archive")
	if err != nil {
		log.Fatal(err)
	}
	if orders, err := subscription.Next(context.Background()); err == nil {
		fmt.Println("archiving", len(orders), "orders in one write")
		subscription.Ack(orders...)
	}
	fmt.Println(subscription.Close(), silt.Close())
}

func ExampleClient_Read() {
	silt, err := client.New("127.0.0.1:7450")
	if err != nil {
		log.Fatal(err)
	}
	for record, err := range silt.Read(context.Background(), "orders", client.FromOffset(1000), client.WithMaxMessages(10)) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d: %s\n", record.Offset, record.Body)
	}
	fmt.Println(silt.Close())
}
