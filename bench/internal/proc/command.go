package proc

import (
	"context"
	"os/exec"
	"syscall"
	"time"
)

// Command prepares a program in a process group of its own. Ctrl-C then reaches only the
// benchmark, which stops things in order; when ctx ends, the whole group gets SIGTERM.
func Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 30 * time.Second
	return cmd
}
