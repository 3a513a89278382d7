package client

import (
	"context"
	"unicode/utf8"

	"github.com/siltmq/silt/pkg/refusal"
	"github.com/siltmq/silt/pkg/wire"
)

// Transaction is a half message: stored, but hidden from consumers until it is committed.
type Transaction struct {
	client *Client
	result Result
}

// Begin stores a half message, and waits until it is durable. Concurrent calls share batches.
// If no decision comes, the server asks a member of the producer group: see AnswerCheckBacks.
func (c *Client) Begin(ctx context.Context, topic, producerGroup string, m Message) (*Transaction, error) {
	// The server checks the name too, but one that cannot be put in a request would fail other sends with it.
	if producerGroup == "" || len(producerGroup) > maxNameBytes || !utf8.ValidString(producerGroup) {
		return nil, refusal.Invalid.Errorf("producer group name %.64q is not 1 to %d bytes of UTF-8", producerGroup, maxNameBytes)
	}
	result, err := c.sender.send(ctx, target{topic: topic, producerGroup: producerGroup}, &m)
	if err != nil {
		return nil, err
	}
	if result.index >= result.outcome.transactions.GetCount() {
		return nil, refusal.Damaged.Errorf("the server took the message, but named no transaction for it")
	}
	return &Transaction{client: c, result: result}, nil
}

// ID names the transaction in the Commit and Rollback of any client, and of the API.
func (t *Transaction) ID() string {
	return wire.EncodeReceipt(t.result.outcome.transactions, t.half().offset)
}

// MessageID gives the id that check-backs and consumers see.
func (t *Transaction) MessageID() string { return t.result.ID() }

// Commit lets the message join its topic, and returns once that is durable. The first decision
// wins: repeating it is harmless, and the opposite one fails with ErrConflict. Concurrent
// decisions share calls. If ctx ends first, the decision may be made all the same.
func (t *Transaction) Commit(ctx context.Context) error {
	return t.client.commits.decide(ctx, t.half())
}

// Rollback discards the message, on the same terms as Commit.
func (t *Transaction) Rollback(ctx context.Context) error {
	return t.client.rollbacks.decide(ctx, t.half())
}

func (t *Transaction) half() span {
	all := t.result.outcome.transactions
	return spanOf(all, all.GetOffset()+uint64(t.result.index), 1)
}

// Commit is Transaction.Commit for a transaction's ID, or its receipt in a listing.
func (c *Client) Commit(ctx context.Context, transactionID string) error {
	return c.commits.decideByID(ctx, transactionID)
}

// Rollback is Transaction.Rollback for a transaction's ID, or its receipt in a listing.
func (c *Client) Rollback(ctx context.Context, transactionID string) error {
	return c.rollbacks.decideByID(ctx, transactionID)
}
