package memory

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestPagingOutChangesNoByte(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "000001.sst"))
	require.NoError(t, err)
	defer file.Close()
	table := bytes.Repeat([]byte("index"), 1<<16)
	require.NoError(t, file.Truncate(int64(len(table))))
	mapped, err := unix.Mmap(int(file.Fd()), 0, len(table), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	copy(mapped, table)

	pageOutIndex(0)
	require.Equal(t, table, mapped)
	require.NoError(t, unix.Munmap(mapped))
}
