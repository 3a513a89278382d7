// Producer sends orders as fast as the server stores them.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"

	"github.com/siltmq/silt/pkg/client"
)

func main() {
	server := flag.String("server", "127.0.0.1:7450", "the server's address")
	count := flag.Int("count", 10, "how many orders to send")
	flag.Parse()
	silt, err := client.New(*server)
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(produce(context.Background(), silt, *count), silt.Close()); err != nil {
		log.Fatal(err)
	}
}

func produce(ctx context.Context, silt *client.Client, count int) error {
	stored := 0 // callbacks run one at a time, and before Flush returns
	done := func(_ client.Result, err error) {
		if err == nil {
			stored++
		}
	}
	var body []byte
	for i := range count {
		body = fmt.Appendf(body[:0], "order %d", i) // SendAsync copies it
		if err := silt.SendAsync(ctx, "orders", client.Message{Body: body}, done); err != nil {
			return err
		}
	}
	err := silt.Flush(ctx)
	fmt.Printf("stored %d of %d orders\n", stored, count)
	return err
}
