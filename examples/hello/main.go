// Hello sends one message, receives it and acks it, the way a short-lived function would.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/siltmq/silt/pkg/client"
)

func main() {
	server := flag.String("server", "127.0.0.1:7450", "the server's address")
	flag.Parse()
	silt, err := client.New(*server)
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(greet(context.Background(), silt), silt.Close()); err != nil {
		log.Fatal(err)
	}
}

func greet(ctx context.Context, silt *client.Client) error {
	result, err := silt.Send(ctx, "greetings", client.Message{Body: []byte("hello"), Tag: "friendly"})
	if err != nil {
		return err
	}
	fmt.Println("stored at offset", result.Offset)

	deliveries, err := silt.Receive(ctx, "greetings", "readers", client.WithWait(5*time.Second))
	if err != nil {
		return err
	}
	for _, delivery := range deliveries {
		fmt.Printf("received %q, tagged %s\n", delivery.Body, delivery.Tag())
	}
	return silt.Ack(ctx, deliveries...)
}
