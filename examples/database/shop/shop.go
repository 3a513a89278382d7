// Package shop is the database that the transaction and outbox examples share.
package shop

import (
	"context"
	"database/sql"
	"errors"
	"net/url"

	_ "modernc.org/sqlite" // registers the driver
)

// Topic gets a message for each order that is placed, and for no other.
const Topic = "orders"

const schema = `CREATE TABLE IF NOT EXISTS orders (item TEXT NOT NULL CHECK (item <> ''));`

// Open opens or creates a SQLite database with the orders table, and any that more creates.
func Open(ctx context.Context, path, more string) (*sql.DB, error) {
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+"?_pragma=busy_timeout(1000)")
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, schema+more); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// Transact commits what work does, unless it fails.
func Transact(ctx context.Context, db *sql.DB, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// AddOrder is the change that a message announces.
func AddOrder(ctx context.Context, tx *sql.Tx, item string) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO orders (item) VALUES (?)`, item)
	return err
}
