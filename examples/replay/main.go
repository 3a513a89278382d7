// Replay prints the orders of the last hour, whether they are on the server's disk or in its bucket.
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
	since := flag.Duration("since", time.Hour, "how far back to start")
	flag.Parse()
	silt, err := client.New(*server)
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(replay(context.Background(), silt, time.Now().Add(-*since)), silt.Close()); err != nil {
		log.Fatal(err)
	}
}

func replay(ctx context.Context, silt *client.Client, start time.Time) error {
	for record, err := range silt.Read(ctx, "orders", client.FromTime(start)) {
		if err != nil {
			return err
		}
		fmt.Printf("%d: %s\n", record.Offset, record.Body)
	}
	return nil
}
