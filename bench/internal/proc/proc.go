// Package proc reads what a Linux process has used.
package proc

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// Usage is a process's CPU time so far, user and system, and its resident memory in bytes.
type Usage struct {
	CPU     time.Duration
	RSS     uint64
	PeakRSS uint64
}

// Read gives the usage of a running process.
func Read(pid int) (Usage, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return Usage{}, fmt.Errorf("find process %d: %w", pid, err)
	}
	stat, err := process.Stat()
	if err != nil {
		return Usage{}, fmt.Errorf("read the CPU time of process %d: %w", pid, err)
	}
	status, err := process.NewStatus()
	if err != nil {
		return Usage{}, fmt.Errorf("read the memory of process %d: %w", pid, err)
	}
	return Usage{
		CPU:     time.Duration(stat.CPUTime() * float64(time.Second)),
		RSS:     status.VmRSS,
		PeakRSS: status.VmHWM,
	}, nil
}

// Cost is what a piece of work took.
type Cost struct {
	Elapsed time.Duration
	// Usage has an entry for each process watched. Its CPU is only that spent during the work.
	Usage map[int]Usage
}

// Watch times work, and measures what the processes use meanwhile.
func Watch(work func() error, pids ...int) (Cost, error) {
	before, err := readAll(pids)
	if err != nil {
		return Cost{}, err
	}
	start := time.Now()
	if err := work(); err != nil {
		return Cost{}, err
	}
	cost := Cost{Elapsed: time.Since(start)}
	if cost.Usage, err = readAll(pids); err != nil {
		return Cost{}, err
	}
	for pid, usage := range cost.Usage {
		usage.CPU -= before[pid].CPU
		cost.Usage[pid] = usage
	}
	return cost, nil
}

func readAll(pids []int) (map[int]Usage, error) {
	all := make(map[int]Usage, len(pids))
	for _, pid := range pids {
		usage, err := Read(pid)
		if err != nil {
			return nil, err
		}
		all[pid] = usage
	}
	return all, nil
}
