package index

import (
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/batch"
)

func open(t *testing.T, dir string) *DB {
	db, err := Open(dir, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return db
}

// runsOf gives each queue so many spans of two messages in every segment.
func runsOf(segment uint64, queues, spans int) (runs []Run) {
	for queue := range uint64(queues) {
		run := Run{Queue: queue}
		for i := range uint64(spans) {
			offset := 2 * (segment*uint64(spans) + i)
			run.Spans = append(run.Spans, Span{Stamp: batch.Stamp{Offset: offset, Time: int64(offset)}, Count: 2, Position: uint32(i)})
		}
		runs = append(runs, run)
	}
	return runs
}

func TestTableFindsWhatItHasAndNothingElse(t *testing.T) {
	const spans = 2*pageSpans + 1
	db := open(t, "")
	defer db.Close()
	table := db.Table("a")
	for segment := range uint64(3) {
		require.NoError(t, table.Add(Container{Segment: segment}, runsOf(segment, 2, spans)))
	}
	require.NoError(t, table.Remove(Container{Segment: 1}))
	require.True(t, table.Has(Container{Segment: 2}))
	require.False(t, table.Has(Container{Segment: 1}) || db.Table("b").Has(Container{Segment: 2}))
	for offset := range uint64(7 * spans) {
		segment := offset / (2 * spans)
		page, found := table.Find(1, offset)
		require.Equal(t, segment == 0 || segment == 2, found, "offset %d", offset)
		if found {
			require.Equal(t, Container{Segment: segment}, page.Container)
		}
	}
	_, found := table.Find(2, 0)
	require.False(t, found)
}

func TestTableKeepsTheSieveOfARun(t *testing.T) {
	db := open(t, "")
	defer db.Close()
	table, runs := db.Table("a"), runsOf(0, listPages+1, 1)
	runs[1].Sieve = Section{Position: 70_000, Length: 40}
	require.NoError(t, table.Add(Container{}, runs))
	for _, run := range runs[:2] {
		page, _ := table.Find(run.Queue, 0)
		require.Equal(t, Page{Spans: run.Spans, Sieve: run.Sieve}, page)
	}
	require.NoError(t, table.Remove(Container{}))
	_, found := table.Find(listPages, 0)
	require.False(t, found, "the second list of pages was removed too")
}

// Images of an open database are what a crash leaves.
func TestFlippedBitCostsOnlyEntries(t *testing.T) {
	closed, crashed := t.TempDir(), t.TempDir()
	fill := func(segment uint64) *DB {
		db := open(t, closed)
		require.NoError(t, db.Table("a").Add(Container{Segment: segment}, runsOf(segment, 8, 200)))
		require.NoError(t, db.Shelves("b").Add(segment, runsOf(segment, 8, 200)))
		return db
	}
	require.NoError(t, fill(0).Close())
	db := fill(1)
	require.NoError(t, os.CopyFS(crashed, os.DirFS(closed)))
	require.NoError(t, db.Close())

	rng := rand.New(rand.NewPCG(1, 0))
	for _, original := range []string{closed, crashed} {
		db := open(t, copyOf(t, original))
		require.True(t, db.Table("a").Has(Container{}), "without damage the entries stay")
		require.NoError(t, db.Close())
		files, err := os.ReadDir(original)
		require.NoError(t, err)
		for _, file := range files {
			for try := range 8 {
				dir := copyOf(t, original)
				flipIn(t, filepath.Join(dir, file.Name()), rng, try%2 == 0)
				requireRightOrMissing(t, dir)
			}
		}
	}
}

func TestDamagedLengthInATableDoesNotPanic(t *testing.T) {
	dir := t.TempDir()
	db := open(t, dir)
	require.NoError(t, db.Table("a").Add(Container{}, runsOf(0, 8, 200)))
	require.NoError(t, db.Close())
	path := filepath.Join(dir, "000001.sst")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[len(data)-2] ^= 0x40
	require.NoError(t, os.WriteFile(path, data, 0o600))
	requireRightOrMissing(t, dir)
}

func TestDamageToAnOpenTableCostsOnlyEntries(t *testing.T) {
	dir, runs := t.TempDir(), runsOf(0, 3, 200)
	db := open(t, dir)
	require.NoError(t, db.Shelves("a").Add(0, runs))
	require.NoError(t, db.Close())
	db = open(t, dir)
	defer db.Close()
	path := filepath.Join(dir, "000001.sst")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	// The table's own index is at its end. Badger verifies that only when it opens the file.
	for at := range len(data) - db.onDisk.Tables()[0].IndexSz - 32 {
		_, err := file.WriteAt([]byte{data[at] ^ 0x40}, int64(at))
		require.NoError(t, err)
		if got, found := db.Shelves("a").Runs(0); found {
			require.Equal(t, runs, got)
		}
		_, err = file.WriteAt(data[at:at+1], int64(at))
		require.NoError(t, err)
	}
}

func copyOf(t *testing.T, original string) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(original)))
	return dir
}

// flipIn keeps to the part of a file that is in use, or to its end, where a table has its own index.
func flipIn(t *testing.T, path string, rng *rand.Rand, nearEnd bool) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	used := min(len(data), 32<<10)
	at := rng.IntN(used)
	if nearEnd {
		at = used - 1 - at%min(used, 64)
	}
	data[at] ^= 1 << rng.IntN(8)
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func requireRightOrMissing(t *testing.T, dir string) {
	db := open(t, dir)
	table := db.Table("a")
	for segment := range uint64(2) {
		container, runs := Container{Segment: segment}, runsOf(segment, 8, 200)
		if got, found := db.Shelves("b").Runs(segment); found {
			require.Equal(t, runs, got)
		}
		require.NoError(t, table.Add(container, runs))
		for _, run := range runs {
			page, found := table.Find(run.Queue, run.Spans[0].Offset)
			require.True(t, found, "adding again mends it")
			require.Equal(t, run.Spans[:pageSpans], page.Spans)
		}
	}
	require.NoError(t, db.Close())
	require.NoError(t, os.RemoveAll(dir))
}
