package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"

	"github.com/siltmq/silt/examples/database/shop"
	"github.com/siltmq/silt/pkg/client"
)

const producerGroup = "shop"

// The row of a message says whether its local transaction committed. The transaction and a
// check-back both try to insert it, and the primary key lets only the first succeed.
// Delete a row only when its transaction is long over and ListTransactions no longer shows it.
const schema = `CREATE TABLE IF NOT EXISTS outcomes (message_id TEXT PRIMARY KEY, committed BOOLEAN NOT NULL);`

// sendWith delivers a message if, and only if, work commits. Leave the message's id to Silt, or make it unique.
func sendWith(ctx context.Context, silt *client.Client, db *sql.DB, m client.Message, work func(*sql.Tx) error) error {
	half, err := silt.Begin(ctx, shop.Topic, producerGroup, m)
	if err != nil {
		return err
	}
	if failure := commitLocally(ctx, db, half.MessageID(), work); failure != nil {
		// A commit can work and still report an error, so the database has the last word.
		verdict, err := verdictOn(ctx, db, half.MessageID())
		if err != nil {
			return errors.Join(failure, err)
		}
		if verdict == client.Rollback {
			return errors.Join(failure, half.Rollback(ctx))
		}
	}
	if err := half.Commit(ctx); err != nil {
		// The work is done, and must not be repeated.
		slog.WarnContext(ctx, "a check-back will commit the message", "error", err)
	}
	return nil
}

func commitLocally(ctx context.Context, db *sql.DB, messageID string, work func(*sql.Tx) error) error {
	return shop.Transact(ctx, db, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO outcomes VALUES (?, TRUE)`, messageID); err != nil {
			return err
		}
		return work(tx)
	})
}

// verdictOn writes before it reads, because a missing row proves nothing: the transaction may be open, or yet to begin.
// If it is open, the insert waits for its end or fails. If it is yet to begin, the row makes it fail.
func verdictOn(ctx context.Context, db *sql.DB, messageID string) (client.Verdict, error) {
	if _, err := db.ExecContext(ctx, `INSERT INTO outcomes VALUES (?, FALSE) ON CONFLICT DO NOTHING`, messageID); err != nil {
		return client.Undecided, err
	}
	var committed bool
	if err := db.QueryRowContext(ctx, `SELECT committed FROM outcomes WHERE message_id = ?`, messageID).Scan(&committed); err != nil {
		return client.Undecided, err
	}
	if committed {
		return client.Commit, nil
	}
	return client.Rollback, nil
}

// answerCheckBacks settles what any process of the shop has left undecided, until ctx ends.
func answerCheckBacks(ctx context.Context, silt *client.Client, db *sql.DB) error {
	return silt.AnswerCheckBacks(ctx, shop.Topic, producerGroup, func(ctx context.Context, half *client.Delivery) (client.Verdict, error) {
		return verdictOn(ctx, db, half.ID())
	})
}
