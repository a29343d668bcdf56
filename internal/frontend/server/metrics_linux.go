package server

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// usage is what the kernel has counted for this process, less whatever cannot be read.
func usage() (all []*family) {
	var used unix.Rusage
	if unix.Getrusage(unix.RUSAGE_SELF, &used) == nil {
		cpu := counter("process_cpu_seconds_total", "Processor time, in the kernel and outside it.")
		cpu.add(time.Duration(used.Utime.Nano() + used.Stime.Nano()).Seconds())
		all = append(all, cpu)
	}
	var mapped, resident int
	if pages, err := os.ReadFile("/proc/self/statm"); err == nil {
		if _, err := fmt.Sscan(string(pages), &mapped, &resident); err == nil {
			all = append(all, gauge("process_resident_memory_bytes", "Bytes in memory.", float64(resident*os.Getpagesize())))
		}
	}
	if open, err := os.ReadDir("/proc/self/fd"); err == nil {
		all = append(all, gauge("process_open_fds", "Open file descriptors.", float64(len(open))))
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		all = append(all, gauge("process_max_fds", "The limit on those.", float64(limit.Cur)))
	}
	return all
}
