package index

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
)

const sumsFile = "table-sums.json"

// tableSums keeps a checksum of each of badger's table files, which never change. Badger uses the
// lengths in one before it verifies them, so a damaged one would make every start panic.
type tableSums struct {
	dir string

	mu    sync.Mutex
	known map[string]uint32
}

// verify fails if a table file is not known to be whole.
func (s *tableSums) verify() error {
	s.known = nil
	names, err := s.list()
	if err != nil || len(names) == 0 {
		return err
	}
	saved, err := os.ReadFile(filepath.Join(s.dir, sumsFile))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(saved, &s.known); err != nil {
		return fmt.Errorf("%s: %w", sumsFile, err)
	}
	for _, name := range names {
		if sum, err := s.sumOf(name); err != nil || sum != s.known[name] {
			return fmt.Errorf("%s is damaged, or was written just before a crash", name)
		}
	}
	return nil
}

func (s *tableSums) list() (names []string, err error) {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".sst") {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func (s *tableSums) sumOf(name string) (uint32, error) {
	file, err := os.Open(filepath.Join(s.dir, name))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	_, err = io.Copy(sum, file)
	return sum.Sum32(), err
}

// noteOpen notes the tables that an open database has finished writing.
func (s *tableSums) noteOpen(db *badger.DB) error {
	var names []string
	for _, info := range db.Tables() {
		names = append(names, table.IDToFilename(info.ID))
	}
	return s.note(names)
}

func (s *tableSums) noteClosed() error {
	names, err := s.list()
	if err != nil {
		return err
	}
	return s.note(names)
}

func (s *tableSums) note(names []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	sums := map[string]uint32{}
	for _, name := range names {
		if sum, known := s.known[name]; known {
			sums[name] = sum
		} else if sum, err := s.sumOf(name); err == nil { // or a compaction has removed it meanwhile
			sums[name] = sum
		}
	}
	if maps.Equal(sums, s.known) {
		return nil
	}
	s.known = sums
	encoded, err := json.Marshal(sums)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir, sumsFile), encoded, 0o600)
}
