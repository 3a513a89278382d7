package memory

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// pageOutIndex has the kernel take back the pages of the index. Badger writes each table through a mapping, so all
// of it would stay resident, and memory grow with the backlog. The advice changes no byte, whatever is mapped there by now.
func pageOutIndex() {
	mappings, _ := os.ReadFile("/proc/self/maps") // without it, the pages just stay
	for line := range strings.Lines(string(mappings)) {
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil && strings.HasSuffix(line, ".sst\n") {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_PAGEOUT)
		}
	}
}
