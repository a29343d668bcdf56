package machine

import (
	"os"

	"golang.org/x/sys/unix"
)

// CountTasks returns how many processes and threads a mount of /proc has, as RLIMIT_NPROC counts them.
func CountTasks(proc *os.File) (count int) {
	fd, err := unix.Openat(int(proc.Fd()), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	dir := os.NewFile(uintptr(fd), "proc")
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		var info unix.Stat_t
		if name[0] >= '1' && name[0] <= '9' && unix.Fstatat(fd, name+"/task", &info, 0) == nil {
			count += int(info.Nlink) - 2 // the folder has a link for each thread
		}
	}
	return count
}
