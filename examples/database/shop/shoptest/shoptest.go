// Package shoptest runs an example against a real server and a real database.
package shoptest

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/examples/database/shop"
	"github.com/siltmq/silt/silttest"
)

// Shop is an example with its server and its database.
type Shop struct {
	*silttest.Server
	DB *sql.DB
	// Path is the database's file.
	Path string

	t       *testing.T
	program shop.Program
}

// Start makes an empty shop that lasts as long as the test.
func Start(t *testing.T, program shop.Program) *Shop {
	s := &Shop{Server: silttest.Start(t), Path: filepath.Join(t.TempDir(), "shop.db"), t: t, program: program}
	var err error
	s.DB, err = shop.Open(t.Context(), s.Path, program.Schema)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.DB.Close()) })
	return s
}

// Run runs the example's command line.
func (s *Shop) Run(items ...string) error {
	return s.program.Run(s.t.Context(), append([]string{"-server", s.URL(), "-db", s.Path}, items...))
}

// RunInBackground runs the example with no orders to place, until the test ends.
func (s *Shop) RunInBackground() {
	ended := make(chan error)
	go func() { ended <- s.Run() }()
	s.t.Cleanup(func() { assert.NoError(s.t, <-ended) })
}

// WaitUntil polls a condition.
func (s *Shop) WaitUntil(what string, holds func(context.Context) bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(s.t.Context()); time.Sleep(10 * time.Millisecond) {
		require.True(s.t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

// RequireOrders checks that the database and the topic each have exactly these items.
func (s *Shop) RequireOrders(items ...string) {
	s.t.Helper()
	var stored, announced []string
	rows, err := s.DB.QueryContext(s.t.Context(), `SELECT item FROM orders ORDER BY rowid`)
	require.NoError(s.t, err)
	defer rows.Close()
	for rows.Next() {
		stored = append(stored, "")
		require.NoError(s.t, rows.Scan(&stored[len(stored)-1]))
	}
	require.NoError(s.t, rows.Err())
	// A read sees a message only once its commit is durable.
	s.WaitUntil("the topic has the orders", func(ctx context.Context) bool {
		announced = nil
		for record, err := range s.Client().Read(ctx, shop.Topic) {
			require.NoError(s.t, err)
			announced = append(announced, string(record.Body))
		}
		return len(announced) >= len(items)
	})
	require.Equal(s.t, items, stored, "in the database")
	require.Equal(s.t, items, announced, "in the topic")
}
