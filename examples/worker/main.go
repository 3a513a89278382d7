// Worker handles orders until it is interrupted. Run several, and they share the work.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/siltmq/silt/pkg/client"
)

func main() {
	server := flag.String("server", "127.0.0.1:7450", "the server's address")
	count := flag.Int("count", 0, "stop after this many orders; 0 goes on")
	flag.Parse()
	silt, err := client.New(*server)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = silt.Consume(ctx, "orders", "billing", bill, client.WithMaxMessages(*count))
	stop()
	if err := errors.Join(err, silt.Close()); err != nil {
		log.Fatal(err)
	}
}

// bill acks an order by returning nil. After an error the order comes back later.
func bill(_ context.Context, order *client.Delivery) error {
	_, err := fmt.Printf("billed %s on attempt %d\n", order.Body, order.Attempt())
	return err
}
