// Transaction ties a message to a database transaction: consumers get it if, and only if, that commits.
//
//	go run ./transaction tea coffee   # places two orders
//	go run ./transaction              # answers check-backs, as every process of a real service would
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

var program = shop.Program{Schema: schema, Place: placeOrder, Background: answerCheckBacks}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := program.Run(ctx, os.Args[1:])
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func placeOrder(ctx context.Context, silt *client.Client, db *sql.DB, item string) error {
	return sendWith(ctx, silt, db, client.Message{Body: []byte(item)}, func(tx *sql.Tx) error {
		return shop.AddOrder(ctx, tx, item)
	})
}
