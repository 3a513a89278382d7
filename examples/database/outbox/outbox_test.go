package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/examples/database/shop/shoptest"
)

func waitUntilRelayed(s *shoptest.Shop) {
	s.WaitUntil("the outbox is empty", func(ctx context.Context) bool {
		left, err := oldest(ctx, s.DB)
		return err == nil && len(left) == 0
	})
}

func TestOnlyCommittedOrdersAreAnnouncedEvenIfSiltIsDown(t *testing.T) {
	s := shoptest.Start(t, program)
	s.Stop()
	require.ErrorContains(t, s.Run("tea", "coffee", ""), "CHECK constraint")
	s.RunInBackground()
	s.Restart()
	waitUntilRelayed(s)
	s.RequireOrders("tea", "coffee")
}

func TestRelayThatStopsBetweenSendAndDeleteAddsNoDuplicates(t *testing.T) {
	ctx, s := t.Context(), shoptest.Start(t, program)
	require.NoError(t, s.Run("tea", "coffee"))
	_, err := s.DB.ExecContext(ctx, `CREATE TRIGGER crash BEFORE DELETE ON outbox BEGIN SELECT RAISE(ABORT, 'crashed'); END`)
	require.NoError(t, err)
	_, err = relaySome(ctx, s.Client(), s.DB)
	require.ErrorContains(t, err, "crashed")
	s.RequireOrders("tea", "coffee")

	_, err = s.DB.ExecContext(ctx, `DROP TRIGGER crash`)
	require.NoError(t, err)
	s.Restart()
	require.NoError(t, s.Run("cocoa"))
	s.RunInBackground()
	waitUntilRelayed(s)
	s.RequireOrders("tea", "coffee", "cocoa")
}
