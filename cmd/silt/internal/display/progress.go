package display

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	// Work that ends sooner shows no progress.
	progressDelay    = 500 * time.Millisecond
	progressInterval = 200 * time.Millisecond
	eraseLine        = "\r\x1b[K"
)

// IsTerminal reports whether a standard stream is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Progress keeps what status returns, which must be ASCII, on one line of out
// until stop erases it. It does nothing unless out is a terminal.
func Progress(out io.Writer, status func(elapsed time.Duration) string) (stop func()) {
	terminal, ok := out.(*os.File)
	if !ok || !IsTerminal(terminal) || os.Getenv("TERM") == "dumb" {
		return func() {}
	}
	began, stopping := time.Now(), make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		shown := ""
		draw := func(line string) {
			if width, _, err := term.GetSize(int(terminal.Fd())); err == nil && width > 0 && len(line) >= width {
				line = line[:width-1] // a line that wraps cannot be erased
			}
			if line != shown {
				_, _ = fmt.Fprint(terminal, eraseLine, line)
				shown = line
			}
		}
		for wait := progressDelay; ; wait = progressInterval {
			select {
			case <-time.After(wait):
				draw(status(time.Since(began)))
			case <-stopping:
				draw("")
				return
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stopping)
		drawing.Wait()
	})
}
