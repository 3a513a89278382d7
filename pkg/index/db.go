// Package index finds the segment or object that holds an offset, in a badger database.
//
// It is only a cache: whatever it lacks, its users add again from the log or
// the bucket. So it is never synced, and a database that will not open is replaced.
package index

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/siltmq/silt/pkg/vfs"
)

const (
	memTableBytes = 2 << 20
	// Tables are small, and no larger on deeper levels, because badger
	// allocates twice as much for each that it builds, and keeps eight such buffers.
	diskTableBytes   = 1 << 20
	memoryTableBytes = 256 << 10
	// roomNeeded is the free space below which the disk is left alone. Badger
	// writes through mmap, so a full disk would kill the process.
	roomNeeded = 24 << 20
)

// DB is the process's one index database. While the disk is nearly full it works in memory.
type DB struct {
	dir    string
	logger *slog.Logger
	sums   tableSums

	mu               sync.RWMutex
	onDisk, inMemory *badger.DB
}

// Open opens the database in dir, or in memory alone if dir is empty.
func Open(dir string, logger *slog.Logger) (*DB, error) {
	db := &DB{dir: dir, logger: logger, sums: tableSums{dir: dir}}
	if dir != "" {
		if err := vfs.OS.MkdirAll(dir); err != nil {
			return nil, err
		}
	}
	return db, db.choose()
}

func badgerOptions(dir string) badger.Options {
	defaults := badger.DefaultOptions(dir)
	defaults.TableSizeMultiplier = 1
	return defaults.WithBaseTableSize(diskTableBytes).WithInMemory(dir == "").WithLogger(nil).WithMetricsEnabled(false).
		WithDetectConflicts(false).WithMemTableSize(memTableBytes).WithNumMemtables(2).
		WithNumLevelZeroTables(6).WithNumLevelZeroTablesStall(16).WithNumCompactors(2).
		WithValueLogFileSize(1 << 20).WithValueThreshold(64 << 10).
		WithCompression(options.None).WithBlockCacheSize(0).
		WithChecksumVerificationMode(options.OnBlockRead)
}

func (db *DB) diskHasRoom() bool {
	if db.dir == "" {
		return false
	}
	free, err := vfs.OS.Free(db.dir)
	return err == nil && free >= roomNeeded
}

// choose moves to the disk or to memory, as free space says. What the other holds is then simply missing.
func (db *DB) choose() (err error) {
	hasRoom := db.diskHasRoom()
	db.mu.Lock()
	defer db.mu.Unlock()
	if hasRoom && db.onDisk == nil {
		if db.onDisk, err = db.openOrReplace(); err != nil {
			return err
		}
	}
	switch {
	case !hasRoom && db.inMemory == nil:
		db.inMemory, err = badger.Open(badgerOptions("").WithBaseTableSize(memoryTableBytes))
	case hasRoom && db.inMemory != nil:
		err = db.inMemory.Close()
		db.inMemory = nil
	}
	return err
}

func (db *DB) openOrReplace() (opened *badger.DB, err error) {
	if err = db.sums.verify(); err == nil {
		opened, err = badger.Open(badgerOptions(db.dir))
	}
	if err == nil {
		return opened, nil
	}
	db.logger.Warn("the index does not open, and will be rebuilt", "error", err)
	db.sums.known = nil
	if err := os.RemoveAll(db.dir); err != nil {
		return nil, err
	}
	return badger.Open(badgerOptions(db.dir))
}

func (db *DB) current() *badger.DB {
	if db.inMemory != nil {
		return db.inMemory
	}
	return db.onDisk
}

func (db *DB) view(read func(*badger.Txn) error) (err error) {
	db.mu.RLock()
	defer db.mu.RUnlock()
	defer func() {
		// Badger panics at some damage that a table has come by since it was opened.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the index is damaged: %v", cause)
			db.logger.Warn("part of the index cannot be read, and will be rebuilt", "error", err)
		}
	}()
	return db.current().View(read)
}

func (db *DB) write(fill func(*badger.WriteBatch) error) error {
	if err := db.choose(); err != nil {
		return err
	}
	db.mu.RLock()
	defer db.mu.RUnlock()
	writes := db.current().NewWriteBatch()
	defer writes.Cancel()
	if err := fill(writes); err != nil {
		return err
	}
	if err := writes.Flush(); err != nil || db.inMemory != nil {
		return err
	}
	return db.sums.noteOpen(db.onDisk)
}

// Close closes the database. On a full disk it leaves the files as a crash would, since closing writes.
func (db *DB) Close() error {
	var err error
	if db.inMemory != nil {
		err = db.inMemory.Close()
	}
	if db.onDisk != nil && db.diskHasRoom() {
		err = errors.Join(err, db.onDisk.Close(), db.sums.noteClosed())
	}
	return err
}
