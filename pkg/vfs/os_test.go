package vfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOSKeepsFilesPrivateAndListsOnlyFiles(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "数据")
	require.NoError(t, OS.MkdirAll(filepath.Join(dir, "sub")))
	require.NoError(t, OS.MkdirAll(dir))
	require.NoError(t, ReplaceFile(OS, filepath.Join(dir, "y"), []byte("123")))
	require.NoError(t, ReplaceFile(OS, filepath.Join(dir, "x"), nil))
	entries, err := OS.List(dir)
	require.NoError(t, err)
	require.Equal(t, []Entry{{"x", 0}, {"y", 3}}, entries)
	for name, want := range map[string]fs.FileMode{"..": 0o700, "sub": 0o700, "x": 0o600} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, want, info.Mode().Perm(), name)
	}
	require.ErrorIs(t, OS.MkdirAll(filepath.Join(dir, "x")), unix.ENOTDIR)
	free, err := OS.Free(dir)
	require.NoError(t, err)
	require.Positive(t, free)
}

func TestOSErrorsNameTheMissingFile(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	_, openErr := OS.Open(missing)
	_, listErr := OS.List(missing)
	_, freeErr := OS.Free(missing)
	for _, err := range []error{openErr, listErr, freeErr, OS.SyncDir(missing), OS.Remove(missing)} {
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.ErrorContains(t, err, missing)
	}
	require.NoError(t, RemoveIfPresent(OS, missing))
}

func TestAllocateKeepsContentAndNeverShrinks(t *testing.T) {
	const size = 600<<10 + 1
	for name, allocate := range map[string]func(osFile, int64) error{"native": osFile.Allocate, "zeros": osFile.growWithZeros} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "file")
			file, err := OS.Create(path)
			require.NoError(t, err)
			_, err = file.WriteAt([]byte("kept"), 0)
			require.NoError(t, err)
			for _, size := range []int64{0, size, 2} {
				require.NoError(t, allocate(file.(osFile), size))
			}
			file.StartSync(0, size)
			require.NoError(t, file.Sync())
			require.NoError(t, file.Close())
			require.Error(t, file.Sync(), "a closed file is not reported as synced")

			data, err := ReadFile(OS, path)
			require.NoError(t, err)
			require.Equal(t, append([]byte("kept"), make([]byte, size-4)...), data)
		})
	}
}
