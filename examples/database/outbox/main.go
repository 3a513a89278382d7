// Outbox writes each message to a table in the transaction that it announces, and a relay sends it from there.
// Unlike a Silt transaction it takes orders while Silt is down, but it needs the relay, and adds its delay.
//
//	go run ./outbox tea coffee   # places two orders
//	go run ./outbox              # the relay; run one
package main

import (
	"context"
	"database/sql"
	"log"
	"os"
	"os/signal"

	"github.com/siltmq/silt/examples/database/shop"
	"github.com/siltmq/silt/pkg/client"
)

var program = shop.Program{Schema: schema, Place: placeOrder, Background: relay}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := program.Run(ctx, os.Args[1:])
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func placeOrder(ctx context.Context, _ *client.Client, db *sql.DB, item string) error {
	return shop.Transact(ctx, db, func(tx *sql.Tx) error {
		if err := post(ctx, tx, []byte(item)); err != nil {
			return err
		}
		return shop.AddOrder(ctx, tx, item)
	})
}
