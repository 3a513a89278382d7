package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/vfs"
	"github.com/siltmq/silt/pkg/vfs/simfs"
)

// fill gives two topics a batch in each of so many objects. Those of one topic compress.
func (w *world) fill(t *testing.T, s *server, objects int) {
	rng := rngFor(objects)
	for range objects {
		require.NoError(t, w.ledger.send(s, "noise", randomBody(rng, 700), randomBody(rng, 10)))
		require.NoError(t, w.ledger.send(s, "text", compressibleBody(rng, 3000)))
		require.NoError(t, s.offload())
	}
}

// flip is one bit of a file or, if the name is not a path from the root, of an object.
type flip struct {
	name string
	bit  int64
}

func (w *world) flips(t *testing.T) (flips []flip) {
	rng := rngFor(0)
	choose := func(name string, data []byte, count int) {
		used := int64(len(strings.TrimRight(string(data), "\x00")))
		flips = append(flips, flip{name, rng.Int64N(8 * min(used, 32))})
		for range count {
			flips = append(flips, flip{name, rng.Int64N(8 * used)})
		}
	}
	for _, dir := range []string{"/data/meta", "/data/meta/log", "/data/shards/0", "/data/shards/0/log"} {
		entries, err := w.disk.List(dir)
		require.NoError(t, err)
		for _, entry := range entries {
			name := filepath.Join(dir, entry.Name)
			data, err := vfs.ReadFile(w.disk, name)
			require.NoError(t, err)
			if len(data) > 0 && data[0] != 0 {
				choose(name, data, 10)
			}
		}
	}
	for i, key := range w.store.Keys() {
		if !strings.Contains(key, "segments/") || i%6 == 0 {
			choose(key, w.store.Object(key), 10)
		}
	}
	return flips
}

func TestFlippedBitIsNeverDeliveredOrSkipped(t *testing.T) {
	w := newWorld()
	config := w.config()
	config.HotBytes = segmentBytes + 12_000
	s := start(t, config)
	w.fill(t, s, 34)
	require.NoError(t, w.ledger.consume(s, "noise", patience, always))
	w.gate.Down()
	for range 3 {
		require.NoError(t, w.ledger.send(s, "noise", randomBody(rngFor(1), 25_000)))
	}
	// Until a later mark vouches for it, damage to a log's last commit looks like a torn tail. So keep that commit off the ledger.
	require.NoError(t, newLedger().send(s, "last", nil))
	running := w.killed()
	w.gate.Heal()
	require.NoError(t, s.stop())
	moved := w.killed()
	moved.disk = simfs.New()
	for _, dir := range []string{"/data/meta/log", "/data/shards/0/log"} {
		require.NoError(t, moved.disk.MkdirAll(dir))
	}

	for state, w := range map[string]*world{"killed": running, "stopped": w, "moved": moved} {
		flips := w.flips(t)
		t.Logf("%s: %d flips", state, len(flips))
		inParallel(t, len(flips), 16, func(i int) string { return fmt.Sprint(state, flips[i]) }, func(t *testing.T, i int) {
			w, name := w.killed(), flips[i].name
			onDisk := filepath.IsAbs(name)
			if onDisk {
				require.NoError(t, w.disk.FlipBit(name, flips[i].bit))
			} else {
				w.store.FlipBit(name, flips[i].bit)
			}
			bucketHasIt := onDisk && state == "stopped" && filepath.Base(name) != "identity"
			s, err := tryStart(t, w.config())
			if err != nil && !bucketHasIt {
				require.ErrorContains(t, err, "damaged")
				require.ErrorContains(t, err, filepath.Base(name))
				return
			}
			require.NoError(t, err)
			if err := w.ledger.readBack(s); err != nil && !bucketHasIt {
				require.Equal(t, connect.CodeDataLoss, connect.CodeOf(err), err)
				return
			}
			w.ledger.audit(t, s)
		})
	}
}

func TestConsumerStopsAtADamagedMessage(t *testing.T) {
	w := newWorld()
	s := start(t, w.config())
	w.fill(t, s, 3)
	require.NoError(t, s.stop())
	keys := w.store.Keys()
	damaged := keys[len(keys)-2]
	w.store.FlipBit(damaged, 8*100)
	w.loseDisk()
	s = start(t, w.config())
	messages, err := w.ledger.receive(s, "noise", patience, patience)
	require.NoError(t, err)
	require.Len(t, messages, 2)
	for range 2 {
		_, err = w.ledger.receive(s, "noise", patience, patience)
		require.Equal(t, connect.CodeDataLoss, connect.CodeOf(err), err)
	}
	w.store.FlipBit(damaged, 8*100)
	messages, err = w.ledger.receive(s, "noise", patience, patience)
	require.NoError(t, err)
	require.Len(t, messages, 4)
}

func TestLosingTheIndexCostsNoData(t *testing.T) {
	w := newWorld()
	config := configFor(nil, w.store)
	config.DataDir, config.HotBytes = t.TempDir(), segmentBytes+20_000
	s := start(t, config)
	w.fill(t, s, 34)
	require.NoError(t, s.stop())
	indexDir := filepath.Join(config.DataDir, "index")
	damageTables := func(dir string) error {
		tables, err := filepath.Glob(filepath.Join(dir, "*.sst"))
		require.NotEmpty(t, tables)
		for _, path := range tables {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			data[len(data)-2] ^= 0x40
			require.NoError(t, os.WriteFile(path, data, 0o600))
		}
		return err
	}
	for _, harm := range []func(string) error{damageTables, os.RemoveAll} {
		require.NoError(t, harm(indexDir))
		s = start(t, config)
		require.NoError(t, w.ledger.readBack(s))
		require.Positive(t, s.status(t).GetColdReadBytes())
		s.stopTidily(t, w.store)
	}
}
