package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/siltmq/silt/pkg/vfs"
)

const (
	lockFile    = "lock"
	ballastFile = "ballast"
	// ballastBytes is enough to start, and to record a deletion.
	ballastBytes = 1 << 20
)

// dataDir is a data directory on the real disk. It implements journal.Host.
type dataDir struct {
	path string
	lock *flock.Flock
}

func lockDataDir(path string) (*dataDir, error) {
	if err := vfs.OS.MkdirAll(path); err != nil {
		return nil, err
	}
	d := &dataDir{path: path, lock: flock.New(filepath.Join(path, lockFile))}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another server is using the data directory %s", path)
	}
	if free, err := vfs.OS.Free(path); err == nil && free < ballastBytes {
		d.DropBallast()
	}
	return d, nil
}

// diskName tells people which directory of which machine a head means.
func diskName(path string) string {
	host, _ := os.Hostname() // without it the path still says much
	return host + ":" + path
}

// IsServing looks at the lock of another directory of this machine.
func (d *dataDir) IsServing(name string) bool {
	path, isHere := strings.CutPrefix(name, diskName(""))
	theirs, errTheirs := os.Stat(filepath.Join(path, lockFile))
	ours, errOurs := os.Stat(d.lock.Path())
	if !isHere || errTheirs != nil || errOurs != nil || os.SameFile(ours, theirs) {
		return false
	}
	lock := flock.New(filepath.Join(path, lockFile), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// DropBallast and KeepBallast do what they can: a server works without ballast.
func (d *dataDir) DropBallast() { _ = os.Remove(filepath.Join(d.path, ballastFile)) }

func (d *dataDir) KeepBallast() {
	path := filepath.Join(d.path, ballastFile)
	if info, err := os.Stat(path); err == nil && info.Size() == ballastBytes {
		return
	}
	if file, err := vfs.OS.Create(path); err == nil && errors.Join(file.Allocate(ballastBytes), file.Close()) != nil {
		d.DropBallast()
	}
}
