package memory

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// pageOutIndex has the kernel take back the pages of the index, if it is larger than so many bytes. Badger writes each table through a
// mapping, so all of it would stay resident, and memory grow with the backlog. The advice changes no byte, whatever is mapped there by now.
func pageOutIndex(allowed uintptr) {
	mappings, _ := os.ReadFile("/proc/self/maps") // without it, the pages just stay
	var tables [][2]uintptr
	var total uintptr
	for line := range strings.Lines(string(mappings)) {
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil && strings.HasSuffix(line, ".sst\n") {
			tables, total = append(tables, [2]uintptr{start, end - start}), total+end-start
		}
	}
	for i := 0; total > allowed && i < len(tables); i++ {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, tables[i][0], tables[i][1], unix.MADV_PAGEOUT)
	}
}
