package dir

import (
	"context"
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/siltmq/silt/tiering/bucket"
)

const (
	directAlignment = 4096
	minDirectBytes  = 1 << 20
	// directPieceBytes bounds what a sync of the log may have to wait behind, on a disk that both share.
	directPieceBytes = 4 << 20
	// A sync also flushes what the disk has cached, so with time to spare it is given little at once.
	gentlePieceBytes = 1 << 20
	gentlePause      = 12 * time.Millisecond
)

// writeDirect writes the whole pages of a large, aligned buffer past the page
// cache, which saves a copy. It returns how much it wrote: nothing, where the
// file system has no direct I/O.
func writeDirect(ctx context.Context, file *os.File, data []byte) (int, error) {
	if len(data) < minDirectBytes || uintptr(unsafe.Pointer(&data[0]))%directAlignment != 0 {
		return 0, nil
	}
	fd := file.Fd()
	if _, err := unix.FcntlInt(fd, unix.F_SETFL, unix.O_DIRECT); err != nil {
		return 0, nil
	}
	_ = unix.Fallocate(int(fd), 0, 0, int64(len(data))) // only for speed: the write reports a full disk
	var written int
	var err error
	for pages := data[:len(data)&^(directAlignment-1)]; written < len(pages) && err == nil; {
		n := directPieceBytes
		if bucket.IsUnhurried(ctx) {
			n = gentlePieceBytes
			time.Sleep(gentlePause)
		}
		n, err = file.WriteAt(pages[written:min(written+n, len(pages))], int64(written))
		written += n
	}
	if err != nil && !errors.Is(err, unix.EINVAL) { // EINVAL: the device wants a coarser alignment
		return written, err
	}
	_, err = unix.FcntlInt(fd, unix.F_SETFL, 0)
	return written, err
}
