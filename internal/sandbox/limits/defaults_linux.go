package limits

import (
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// defaults are the bounds that hold where a contract states none. They are sampled, since
// joining a cgroup or measuring folders would slow each start, and no host can lack sampling.
type defaults struct {
	memory, tasks int64 // math.MaxInt64 if there is no such default
	disks         []*watchedDisk
}

func (l *Limiter) planDefaults(setup *wire.Setup, size machine.Size) {
	d := &l.defaults
	d.memory, d.tasks = math.MaxInt64, math.MaxInt64
	if !l.limits.NoDefault.Memory {
		d.memory = size.MemoryBound()
		l.note(sandbox.Memory, "by default "+formatBytes(d.memory)+"; sampled", sandbox.BestEffort)
	}
	if !l.limits.NoDefault.Processes {
		d.tasks = size.TaskBound()
		mechanism := fmt.Sprintf("by default %d; sampled", d.tasks)
		if l.Members == nil && machine.KernelAtLeast(5, 14) { // a little higher, so that a sample sees the bound passed and can name it
			setup.DefaultProcesses = int(d.tasks + d.tasks/16 + initThreads)
			mechanism += ", and RLIMIT_NPROC"
		}
		l.note(sandbox.Processes, mechanism, sandbox.BestEffort)
	}
	if !l.limits.NoDefault.Disk {
		d.disks = watchDisks(setup.Root.Mounts)
		l.note(sandbox.Disk, "by default all but a reserve of each disk; sampled", sandbox.BestEffort)
	}
}

// initThreads is more than init has. They count against the same user as the workload's.
const initThreads = 16

// watchDefaults calls end if the workload passes a default.
func (l *Limiter) watchDefaults(end func()) {
	// A check returns how many bytes can be taken before it could fail.
	watch := func(check func() (room int64, broken *breach)) {
		for pause := 50 * time.Millisecond; ; {
			select {
			case <-l.stop:
				return
			case <-time.After(aligned(pause)):
			}
			began := time.Now()
			room, broken := check()
			if broken != nil {
				l.broken.CompareAndSwap(nil, broken)
				end()
				return
			}
			pause = nextSample(room, time.Since(began))
		}
	}
	if d := l.defaults; min(d.memory, d.tasks) < math.MaxInt64 {
		l.watchers.Go(func() { watch(l.checkProcesses) })
	}
	if len(l.defaults.disks) > 0 {
		l.watchers.Go(func() { watch(l.checkDisks) })
	}
}

// aligned shortens a long pause to end on a tenth of a second, so that the samplers of many idle sandboxes share one wake-up.
func aligned(pause time.Duration) time.Duration {
	if pause < time.Second {
		return pause
	}
	return time.Until(time.Now().Add(pause).Truncate(100 * time.Millisecond))
}

// nextSample waits as long as a fast runaway would need to use up the room, so
// that a run far from its bounds costs next to nothing.
func nextSample(room int64, cost time.Duration) time.Duration {
	const bytesPerMillisecond = 4 << 20
	return max(time.Duration(min(room/bytesPerMillisecond, 1000))*time.Millisecond, 50*time.Millisecond, min(20*cost, 2*time.Second), 4*cost)
}

func (l *Limiter) checkProcesses() (room int64, broken *breach) {
	d := l.defaults
	used, threads := l.residentAndThreads()
	if threads > d.tasks {
		return 0, &breach{sandbox.Processes, fmt.Sprintf("%d, threads included", d.tasks)}
	}
	room = d.memory - temporaryBytes(l.Temp)
	if used > room { // perhaps only because shared pages were counted for each process
		used = l.proportional()
	}
	if used > room {
		return 0, &breach{sandbox.Memory, formatBytes(d.memory)}
	}
	return room - used, nil
}

// A watchedDisk is a file system that the workload writes to.
type watchedDisk struct {
	id      unix.Fsid
	mounts  []sandbox.Mount
	reserve int64
	walkAt  int64 // the free space below which the workload's share is next measured
	since   int64 // the start, in nanoseconds
}

func watchDisks(mounts []sandbox.Mount) (disks []*watchedDisk) {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // the clock that stamps files
	for _, mount := range mounts {
		var fs unix.Statfs_t
		dir := writtenTo(mount)
		if dir == "" || unix.Statfs(dir, &fs) != nil {
			continue
		}
		i := slices.IndexFunc(disks, func(d *watchedDisk) bool { return d.id == fs.Fsid })
		if i < 0 {
			free := int64(fs.Bavail) * fs.Bsize
			reserve := machine.DiskReserve(int64(fs.Blocks)*fs.Bsize, free)
			i, disks = len(disks), append(disks, &watchedDisk{id: fs.Fsid, reserve: reserve, walkAt: (free + reserve) / 2, since: now.Nano()})
		}
		disks[i].mounts = append(disks[i].mounts, mount)
	}
	return disks
}

func (l *Limiter) checkDisks() (room int64, broken *breach) {
	room = math.MaxInt64
	for _, d := range l.defaults.disks {
		var fs unix.Statfs_t
		if unix.Statfs(writtenTo(d.mounts[0]), &fs) != nil {
			continue
		}
		free := int64(fs.Bavail) * fs.Bsize
		if d.overrun(free) {
			return 0, &breach{sandbox.Disk, "it must leave " + formatBytes(d.reserve) + " free, and room to store its changes"}
		}
		room = min(room, free-d.walkAt)
	}
	return room, nil
}

// overrun reports whether too little is free, and the workload has written enough to be
// a cause. A quiet run is not ended because another program has filled the disk.
func (d *watchedDisk) overrun(free int64) bool {
	if free >= d.walkAt {
		d.walkAt = max(d.walkAt, min(free-d.reserve/8, d.reserve)) // in case space has been freed
		return false
	}
	written, spare := int64(0), free-d.reserve
	linked := map[[2]uint64]bool{}
	for _, mount := range d.mounts {
		size := usage(unix.AT_FDCWD, writtenTo(mount), d.since, linked)
		written += size
		if mount.Staged || len(mount.Parts) > 0 { // the run's end stores a copy
			spare -= size
		}
	}
	d.walkAt = free - max(spare/2, d.reserve/8)
	return spare < 0 && written > d.reserve/2
}

func formatBytes(n int64) string {
	if n >= 1<<30 {
		return fmt.Sprintf("%.1f GiB", float64(n)/(1<<30))
	}
	return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
}
