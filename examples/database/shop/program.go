package shop

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"

	"github.com/siltmq/silt/pkg/client"
)

// Program is an example's command line. It places an order for each argument or, with none, runs in the background.
type Program struct {
	Schema     string
	Place      func(ctx context.Context, silt *client.Client, db *sql.DB, item string) error
	Background func(ctx context.Context, silt *client.Client, db *sql.DB) error
}

// Run returns once the orders are placed, or ctx ends.
func (p Program) Run(ctx context.Context, args []string) (err error) {
	flags := flag.NewFlagSet("shop", flag.ExitOnError)
	server := flags.String("server", "127.0.0.1:7450", "the server's address")
	path := flags.String("db", "shop.db", "the database's file")
	if err := flags.Parse(args); err != nil {
		return err
	}
	db, err := Open(ctx, *path, p.Schema)
	if err != nil {
		return err
	}
	defer db.Close()
	silt, err := client.New(*server)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, silt.Close()) }()

	if flags.NArg() == 0 {
		return p.Background(ctx, silt, db)
	}
	for _, item := range flags.Args() {
		if err := p.Place(ctx, silt, db, item); err != nil {
			return fmt.Errorf("order %q: %w", item, err)
		}
		fmt.Println("ordered", item)
	}
	return nil
}
