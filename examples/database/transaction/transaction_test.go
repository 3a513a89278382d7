package main

import (
	"context"
	"database/sql"
	"log"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/siltmq/silt/examples/database/shop"
	"github.com/siltmq/silt/examples/database/shop/shoptest"
	"github.com/siltmq/silt/pkg/client"
	siltv1 "github.com/siltmq/silt/proto/silt/v1"
)

const crashVariable = "SHOP_TEST_CRASH"

// TestMain makes the test's binary double as a shop that is killed while it places an order.
func TestMain(m *testing.M) {
	point := os.Getenv(crashVariable)
	if point == "" {
		os.Exit(m.Run())
	}
	dieAt := func(here string) {
		if here == point {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			time.Sleep(time.Minute)
		}
	}
	program.Place = func(ctx context.Context, silt *client.Client, db *sql.DB, item string) error {
		half, err := silt.Begin(ctx, shop.Topic, producerGroup, client.Message{Body: []byte(item)})
		if err != nil {
			return err
		}
		dieAt("before")
		err = commitLocally(ctx, db, half.MessageID(), func(tx *sql.Tx) error {
			defer dieAt("during")
			return shop.AddOrder(ctx, tx, item)
		})
		dieAt("after")
		return err
	}
	log.Fatal("still alive: ", program.Run(context.Background(), os.Args[1:]))
}

func start(t *testing.T) *shoptest.Shop {
	s, soon := shoptest.Start(t, program), durationpb.New(200*time.Millisecond)
	_, err := s.Client().Admin().CreateTopic(t.Context(), &siltv1.CreateTopicRequest{
		Name: shop.Topic, Settings: &siltv1.TopicSettings{CheckAfter: soon, CheckInterval: soon, MaxChecks: proto.Uint32(1000)},
	})
	require.NoError(t, err)
	return s
}

func undecided(t *testing.T, s *shoptest.Shop) []*siltv1.Transaction {
	response, err := s.Client().Admin().ListTransactions(t.Context(), &siltv1.ListTransactionsRequest{Topic: shop.Topic})
	require.NoError(t, err)
	return response.GetTransactions()
}

func waitUntilDecided(t *testing.T, s *shoptest.Shop) {
	s.WaitUntil("all is decided", func(context.Context) bool { return len(undecided(t, s)) == 0 })
}

func TestOnlyCommittedOrdersAreAnnounced(t *testing.T) {
	s := start(t)
	require.ErrorContains(t, s.Run("tea", "coffee", ""), "CHECK constraint")
	require.Empty(t, undecided(t, s))
	s.RequireOrders("tea", "coffee")
}

func TestCheckBacksSettleWhatKilledProcessesLeft(t *testing.T) {
	s := start(t)
	for _, point := range []string{"before", "during", "after"} {
		victim := exec.CommandContext(t.Context(), os.Args[0], "-server", s.URL(), "-db", s.Path, point)
		victim.Env = append(os.Environ(), crashVariable+"="+point)
		output, err := victim.CombinedOutput()
		require.ErrorContains(t, err, "killed", "%s", output)
	}
	s.Restart()
	require.Len(t, undecided(t, s), 3)

	s.RunInBackground()
	waitUntilDecided(t, s)
	s.RequireOrders("after")
}

func TestCheckBackLeavesAnOpenTransactionUndecided(t *testing.T) {
	ctx, s := t.Context(), start(t)
	require.NoError(t, sendWith(ctx, s.Client(), s.DB, client.Message{Body: []byte("tea")}, func(tx *sql.Tx) error {
		s.RunInBackground()
		s.WaitUntil("a second check has begun", func(context.Context) bool {
			open := undecided(t, s)
			require.Len(t, open, 1)
			return open[0].GetMessage().GetAttempt() >= 2
		})
		return shop.AddOrder(ctx, tx, "tea")
	}))
	s.RequireOrders("tea")
}

func TestTransactionThatBeginsAfterItsCheckBackFails(t *testing.T) {
	ctx, s := t.Context(), start(t)
	half, err := s.Client().Begin(ctx, shop.Topic, producerGroup, client.Message{Body: []byte("tea")})
	require.NoError(t, err)
	s.RunInBackground()
	waitUntilDecided(t, s)

	err = commitLocally(ctx, s.DB, half.MessageID(), func(tx *sql.Tx) error { return shop.AddOrder(ctx, tx, "tea") })
	require.ErrorContains(t, err, "UNIQUE constraint")
	s.RequireOrders()
}

func TestOrderStandsIfSiltIsLostBeforeTheDecision(t *testing.T) {
	ctx, s := t.Context(), start(t)
	impatient, err := client.New(s.URL(), client.WithRetryTimeout(0))
	require.NoError(t, err)
	defer impatient.Close()
	require.NoError(t, sendWith(ctx, impatient, s.DB, client.Message{Body: []byte("tea")}, func(tx *sql.Tx) error {
		s.Stop()
		return shop.AddOrder(ctx, tx, "tea")
	}))
	s.Restart()
	require.Len(t, undecided(t, s), 1)

	s.RunInBackground()
	waitUntilDecided(t, s)
	s.RequireOrders("tea")
}
