package simfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/siltmq/silt/pkg/vfs"
	"github.com/siltmq/silt/pkg/vfs/simfs"
)

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

// sectors makes a sector of each letter.
func sectors(letters string) (data []byte) {
	for _, letter := range []byte(letters) {
		data = append(data, bytes.Repeat([]byte{letter}, simfs.SectorSize)...)
	}
	return data
}

func filesOf(t *testing.T, disk vfs.FS, dir string) map[string]string {
	entries, err := disk.List(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := vfs.ReadFile(disk, filepath.Join(dir, entry.Name))
		require.NoError(t, err)
		require.Len(t, data, int(entry.Size))
		files[entry.Name] = string(data)
	}
	return files
}

// picture draws the root directory with a letter for each sector, and a dot for one of zeros.
func picture(t *testing.T, disk vfs.FS) string {
	var drawn []string
	for name, data := range filesOf(t, disk, "/") {
		var letters string
		for sector := range slices.Chunk([]byte(data), simfs.SectorSize) {
			require.Equal(t, sectors(string(sector[:1])), sector, "a sector is never torn")
			letters += string(max(sector[0], '.'))
		}
		drawn = append(drawn, name+"="+letters)
	}
	slices.Sort(drawn)
	return strings.Join(drawn, " ")
}

// outcomes gives every picture that many crashes leave.
func outcomes(t *testing.T, disk *simfs.FS) []string {
	seen := map[string]bool{}
	for seed := range 500 {
		outcome := picture(t, disk.Crash(seeded(seed)))
		require.Equal(t, outcome, picture(t, disk.Crash(seeded(seed))), "a seed repeats")
		seen[outcome] = true
	}
	return slices.Collect(maps.Keys(seen))
}

func withFile(t *testing.T, letters string) (*simfs.FS, vfs.File) {
	disk := simfs.New()
	require.NoError(t, vfs.ReplaceFile(disk, "/f", sectors(letters)))
	file, err := disk.Open("/f")
	require.NoError(t, err)
	return disk, file
}

func write(t *testing.T, file vfs.File, index int64, letters string) {
	_, err := file.WriteAt(sectors(letters), index*simfs.SectorSize)
	require.NoError(t, err)
}

func TestCrashKeepsAnyUnsyncedSectors(t *testing.T) {
	disk, file := withFile(t, "aa")
	write(t, file, 0, "bb")
	write(t, file, 1, "c")
	require.ElementsMatch(t, []string{"f=aa", "f=ab", "f=ac", "f=ba", "f=bb", "f=bc"}, outcomes(t, disk))
	require.Equal(t, "f=aa", picture(t, disk.CrashLosingUnsynced()))
	require.Equal(t, "f=bc", picture(t, disk.CrashKeepingUnsynced()))
	require.NoError(t, file.Sync())
	require.Equal(t, []string{"f=bc"}, outcomes(t, disk))
}

func TestSizeAndContentAreLostApart(t *testing.T) {
	disk, file := withFile(t, "a")
	write(t, file, 1, "bc")
	require.ElementsMatch(t, []string{"f=a", "f=a..", "f=ab.", "f=a.c", "f=abc"}, outcomes(t, disk))
	require.NoError(t, file.Sync())
	require.NoError(t, file.Truncate(simfs.SectorSize))
	require.ElementsMatch(t, []string{"f=a", "f=abc"}, outcomes(t, disk))
}

func TestNamesNeedSyncDirAndRenameIsAtomic(t *testing.T) {
	disk, _ := withFile(t, "a")
	file, err := disk.Create("/g")
	require.NoError(t, err)
	write(t, file, 0, "b")
	require.NoError(t, file.Sync())
	require.NoError(t, disk.Rename("/g", "/f"))
	require.NoError(t, disk.MkdirAll("/other"))
	require.NoError(t, disk.SyncDir("/other"))
	require.ElementsMatch(t, []string{"f=a", "f=a g=b", "f=b"}, outcomes(t, disk))
	require.NoError(t, disk.SyncDir("/"))
	require.NoError(t, disk.Remove("/f"))
	require.ElementsMatch(t, []string{"f=b", ""}, outcomes(t, disk))
}

func TestKillLeavesUnsyncedDataVisibleButAtRisk(t *testing.T) {
	disk, file := withFile(t, "a")
	write(t, file, 0, "b")
	require.NoError(t, disk.Rename("/f", "/g"))
	killed := disk.Kill()
	write(t, file, 0, "c")
	require.Equal(t, "g=b", picture(t, killed))
	require.ElementsMatch(t, []string{"f=a", "f=b", "g=a", "g=b"}, outcomes(t, killed))
}

func TestFailedSyncIsNotMadeGoodByAnother(t *testing.T) {
	disk, file := withFile(t, "aa")
	write(t, file, 0, "bb")
	disk.FailAt(disk.Steps()+1, syscall.EIO)
	require.ErrorIs(t, file.Sync(), syscall.EIO)
	write(t, file, 1, "b")
	require.NoError(t, file.Sync())
	require.Equal(t, "f=bb", picture(t, disk.Kill()))
	require.Equal(t, []string{"f=ab"}, outcomes(t, disk.Kill()))
}

func TestReplaceFileSurvivesACrashAtEveryStep(t *testing.T) {
	disk, _ := withFile(t, "aa")
	var ops []string
	disk.SetHook(func(op simfs.Op) error {
		ops = append(ops, fmt.Sprint(op.Step, " ", op.Kind, " ", op.Name))
		for _, outcome := range outcomes(t, disk) {
			require.Regexp(t, `(^| )f=(aa|bbb)$`, outcome)
		}
		return nil
	})
	require.NoError(t, vfs.ReplaceFile(disk, "/f", sectors("bbb")))
	require.Equal(t, []string{"6 create /f.new", "7 write /f.new", "8 sync /f.new", "9 rename /f.new", "10 syncdir /"}, ops)
	require.Equal(t, []string{"f=bbb"}, outcomes(t, disk))
}

func TestCapacity(t *testing.T) {
	disk, file := withFile(t, "a")
	disk.SetCapacity(2*simfs.SectorSize + 7)
	require.ErrorIs(t, file.Allocate(3*simfs.SectorSize), syscall.ENOSPC)
	require.NoError(t, file.Allocate(2*simfs.SectorSize))
	free, err := disk.Free("/")
	require.NoError(t, err)
	require.EqualValues(t, 7, free)

	disk.SetCapacity(0)
	write(t, file, 1, "b")
	_, err = file.WriteAt([]byte{1}, 2*simfs.SectorSize)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.NoError(t, disk.Remove("/f"))
	require.Zero(t, disk.Used())
}

func TestFlipBitIsDurableAndSparesEarlierImages(t *testing.T) {
	disk, _ := withFile(t, "a")
	before, want := disk.Kill(), sectors("a")
	want[1] ^= 2
	require.NoError(t, disk.FlipBit("/f", 9))
	require.Equal(t, string(want), filesOf(t, disk, "/")["f"])
	require.Equal(t, string(want), filesOf(t, disk.CrashLosingUnsynced(), "/")["f"])
	require.Equal(t, "f=a", picture(t, before))
	require.Error(t, disk.FlipBit("/f", 8*simfs.SectorSize))
}

func randomChange(disk vfs.FS, dir string, rng *rand.Rand) error {
	name := func() string { return filepath.Join(dir, fmt.Sprint(rng.IntN(3))) }
	open := disk.Open
	switch rng.IntN(10) {
	case 0:
		return disk.Remove(name())
	case 1:
		return disk.Rename(name(), name())
	case 2, 3:
		open = disk.Create
	}
	file, err := open(name())
	if err != nil {
		return err
	}
	defer file.Close()
	switch position := rng.Int64N(2000); rng.IntN(6) {
	case 0:
		return file.Truncate(position)
	case 1:
		return file.Allocate(position)
	case 2:
		return file.Sync()
	default:
		_, err := file.WriteAt(bytes.Repeat([]byte{byte(rng.Int())}, rng.IntN(1500)), position)
		return err
	}
}

func TestAgreesWithTheRealDisk(t *testing.T) {
	disk, dir := simfs.New(), t.TempDir()
	require.NoError(t, disk.MkdirAll(dir))
	for seed := range 1000 {
		wantErr, err := randomChange(vfs.OS, dir, seeded(seed)), randomChange(disk, dir, seeded(seed))
		require.Equal(t, wantErr == nil, err == nil, "seed %d: %v, %v", seed, wantErr, err)
		require.Equal(t, errors.Is(wantErr, fs.ErrNotExist), errors.Is(err, fs.ErrNotExist))
		want := filesOf(t, vfs.OS, dir)
		require.Equal(t, want, filesOf(t, disk, dir), "seed %d", seed)
		require.Equal(t, want, filesOf(t, disk.CrashKeepingUnsynced(), dir), "seed %d", seed)
		if seed%20 == 0 {
			require.NoError(t, disk.SyncDir(dir))
		}
	}
}
