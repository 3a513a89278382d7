package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"time"

	"github.com/siltmq/silt/examples/database/shop"
	"github.com/siltmq/silt/pkg/client"
)

const (
	schema     = `CREATE TABLE IF NOT EXISTS outbox (number INTEGER PRIMARY KEY, dedup_id TEXT NOT NULL UNIQUE, body BLOB NOT NULL);`
	relayBatch = 500
	relayPause = 100 * time.Millisecond
)

// post has a message sent if, and only if, the transaction commits.
func post(ctx context.Context, tx *sql.Tx, body []byte) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO outbox (dedup_id, body) VALUES (?, ?)`, rand.Text(), body)
	return err
}

// relay empties the outbox into Silt until ctx ends.
func relay(ctx context.Context, silt *client.Client, db *sql.DB) error {
	for ctx.Err() == nil {
		relayed, err := relaySome(ctx, silt, db)
		if err != nil && ctx.Err() == nil {
			slog.WarnContext(ctx, "the relay will try again", "error", err)
		}
		if relayed < relayBatch {
			select {
			case <-time.After(relayPause):
			case <-ctx.Done():
			}
		}
	}
	return nil
}

// relaySome deletes rows only once Silt has them. After a crash between the two they are sent again, and Silt
// drops them by their ids if the relay is back within the topic's deduplication window. Later, consumers get them twice, with the same ID.
func relaySome(ctx context.Context, silt *client.Client, db *sql.DB) (relayed int, err error) {
	messages, err := oldest(ctx, db)
	if err != nil || len(messages) == 0 {
		return 0, err
	}
	if _, err := silt.SendBatch(ctx, shop.Topic, messages); err != nil {
		return 0, err
	}
	err = shop.Transact(ctx, db, func(tx *sql.Tx) error {
		// Row by row: where transactions commit out of order, a range could take in one that has not been sent.
		for _, m := range messages {
			if _, err := tx.ExecContext(ctx, `DELETE FROM outbox WHERE dedup_id = ?`, m.DedupID); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return len(messages), nil
}

func oldest(ctx context.Context, db *sql.DB) (messages []client.Message, err error) {
	rows, err := db.QueryContext(ctx, `SELECT dedup_id, body FROM outbox ORDER BY number LIMIT ?`, relayBatch)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var m client.Message
		if err := rows.Scan(&m.DedupID, &m.Body); err != nil {
			return nil, err
		}
		messages = append(messages, m)
	}
	return messages, rows.Err()
}
