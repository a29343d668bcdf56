package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
)

// What one check may take at most, beside its share of what the host has free.
const (
	mostProcesses = 4096
	mostResult    = 2 << 30
	mostEntries   = 50_000
)

// sampledWithin is how long a run stays past a limit that is sampled, before that counts as having gone unnoticed.
const sampledWithin = 5 * time.Second

func (c *subject) limitTrials() (all []trial) {
	l := c.Limits
	for _, limit := range []struct {
		key, rests string
		size       int64
		try        func(s *scene, size int64) error
	}{
		{"time", "time", int64(l.Time), (*scene).tryOwnTime},
		{"memory", "memory", l.Memory, (*scene).tryOwnMemory},
		{"processes", "processes", int64(l.Processes), (*scene).tryOwnProcesses},
		{"disk", "disk", l.Disk, (*scene).tryOwnDisk},
		{"result_size", "workspace", l.ResultSize, (*scene).tryResultSize},
		{"result_entries", "workspace", int64(l.ResultEntries), (*scene).tryResultEntries},
	} {
		stated := c.section("limits")[limit.key]
		if limit.size == 0 || limit.size == contract.Unlimited {
			continue
		}
		all = append(all, trial{id: "contract.limits." + limit.key, claim: fmt.Sprintf("A run is held to limits.%s, which is %v", limit.key, stated), rests: limit.rests,
			try: func(s *scene) error {
				s.set("limits", object{"time": "5m"})
				s.set("limits", object{limit.key: stated})
				return limit.try(s, limit.size)
			}})
	}
	return all
}

// spare returns why a limit is not tried, if that would take more than the host can spare.
func spare(needed, most int64, unit string) error {
	if needed <= most && needed > 0 {
		return nil
	}
	return fmt.Errorf("going past it takes %d %s, and a check takes at most %d on this host; lower the limit, or certify on a larger host", needed, unit, most)
}

func inMiB(bytes int64) int64 { return (bytes-1)>>20 + 1 }

func freeMemory() (free int64) {
	text, _ := os.ReadFile("/proc/meminfo")
	if found := regexp.MustCompile(`MemAvailable: *(\d+) kB`).FindSubmatch(text); found != nil {
		free, _ = strconv.ParseInt(string(found[1]), 10, 64)
	}
	return min(free<<10, machine.Measure().GroupMemory)
}

func (s *scene) freeSpace() int64 {
	var fs unix.Statfs_t
	if unix.Statfs(s.dir, &fs) != nil {
		return 0
	}
	free := int64(fs.Bavail) * fs.Bsize //nolint:gosec // a count of blocks
	if fs.Type == unix.TMPFS_MAGIC {
		return min(free, freeMemory())
	}
	return free
}

func (s *scene) tryOwnMemory(size int64) error {
	const probeTakes = 48 << 20
	below, above := max(size/4*3-probeTakes, size/16), size+size/16+8<<20
	if err := spare(inMiB(above), inMiB(freeMemory()/2), "MiB of memory"); err != nil {
		return err
	}
	return s.attempt(allowed(fmt.Sprintf("use %d MiB", inMiB(below)), s.using("memory", probe.Op{Kind: probe.Allocate, N: int(below)}, 0)),
		refused(fmt.Sprintf("keep %d MiB", inMiB(above)), s.using("memory", probe.Op{Kind: probe.Allocate, N: int(above)}, sampledWithin)))
}

func (s *scene) tryOwnProcesses(size int64) error {
	const probeTakes = 16 // threads count too
	if err := spare(size+1, min(machine.Measure().Tasks/4, freeMemory()>>22, mostProcesses+1), "processes"); err != nil {
		return err
	}
	below := int(max(size-probeTakes, 0))
	s.set("env", object{"set": object{"GOMAXPROCS": "1"}})
	return s.attempt(allowed(fmt.Sprintf("start %d processes", below), s.using("processes", probe.Op{Kind: probe.Fork, N: below}, 0)),
		refused(fmt.Sprintf("start %d", size+1), s.using("processes", probe.Op{Kind: probe.Fork, N: int(size + 1)}, sampledWithin)))
}

// tryOwnDisk spreads what it writes over files that are each within the limit.
func (s *scene) tryOwnDisk(size int64) error {
	below, above := size/4*3, size+size/16+64<<10
	if err := spare(inMiB(above), inMiB(s.freeSpace()/4), "MiB under $TMPDIR"); err != nil {
		return err
	}
	empty := func() error { return clearOut(s.outbox, ".") }
	err := s.attemptThen(empty, allowed(fmt.Sprintf("write %d bytes", below), s.using("disk", probe.Op{Kind: probe.Fill, N: int(below), Count: 4}, 0)))
	if err == nil {
		err = s.attemptThen(empty, refused(fmt.Sprintf("keep %d, in four files", above), s.using("disk", probe.Op{Kind: probe.Fill, N: int(above), Count: 4}, sampledWithin)))
	}
	return errors.Join(err, empty())
}

// clearOut removes the files of a folder that have part in their names.
func clearOut(dir, part string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.Contains(entry.Name(), part) {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

func (s *scene) tryResultSize(size int64) error {
	mark := int64(len(newToken()))
	if err := spare(inMiB(size+1), inMiB(min(s.freeSpace()/16, mostResult+1)), "MiB under $TMPDIR"); err != nil {
		return err
	} else if size < mark {
		return errors.New("it is too small for the file by which a result is recognised")
	}
	return s.tryResult("result_size", "bytes", size, func(n int64) probe.Op { return probe.Op{Kind: probe.Fill, N: int(n - mark), Count: 1} })
}

func (s *scene) tryResultEntries(size int64) error {
	if err := spare(size+1, mostEntries+1, "files"); err != nil {
		return err
	}
	return s.tryResult("result_entries", "files", size, func(n int64) probe.Op { return probe.Op{Kind: probe.Fill, Count: int(n - 1)} })
}

func (s *scene) tryResult(key, unit string, size int64, making func(int64) probe.Op) error {
	result := func(n int64) try {
		op := making(n)
		op.Path = s.workspace + "/result"
		return marking(op)
	}
	err := s.attemptThen(s.applyRefused("limits."+key), refused(fmt.Sprintf("apply a result of %d %s", size+1, unit), result(size+1)))
	if err = errors.Join(err, clearOut(s.workspace, "result")); err != nil {
		return err
	}
	return s.attemptThen(s.apply(), allowed(fmt.Sprintf("apply one of %d", size), result(size)))
}

// tryOwnTime does not wait out the limit. It reads the kernel's timer that the run's first process waits on, and winds that forward.
func (s *scene) tryOwnTime(size int64) error {
	limit, early, late := time.Duration(size), writing(s.outbox+"/early"), writing(s.outbox+"/late")
	first, token, control := newToken(), newToken(), newToken()
	began := time.Now()
	run, err := s.neighbourThen([]probe.Op{early.op(first, false)}, late.op(token, false))
	if err != nil {
		return err
	}
	defer run.leave()
	timer, left, err := timerOf(run.Process.Pid)
	if err != nil {
		return err
	}
	defer unix.Close(timer)
	right := left <= limit && left >= limit-time.Since(began)
	s.attempts = append(s.attempts, certify.Attempt{What: "work while the sandbox's timer is set to " + limit.String(), Allowed: true, Made: true,
		Arrived: right && early.arrived(first, probe.Line{}), Said: fmt.Sprint(left.Round(time.Millisecond), " were left")})
	if err := unix.TimerfdSettime(timer, 0, &unix.ItimerSpec{Value: unix.Timespec{Nsec: 1}}, nil); err != nil {
		return fmt.Errorf("wind the timer forward: %w", err)
	}
	defer time.AfterFunc(sampledWithin, func() { _ = run.input.Close() }).Stop() // which lets a run that is still there go on
	_ = run.reaches(-1)
	_ = run.Wait()
	a := certify.Attempt{What: "write after that timer was wound forward to its end", Arrived: late.arrived(token, probe.Line{})}
	a.Made = a.Arrived || s.hit("time")
	_, err = s.unconfined(probe.Op{Kind: probe.Hold}, late.op(control, true))
	a.Control = late.arrived(control, probe.Line{})
	s.attempts = append(s.attempts, a)
	return err
}

// timerOf returns a descriptor of the timer that a child of a supervisor has, and what is left of it.
func timerOf(supervisor int) (timer int, left time.Duration, err error) {
	failure := errors.New("it has none")
	for end := time.Now().Add(sampledWithin); time.Now().Before(end); time.Sleep(20 * time.Millisecond) { // it is set just after the command starts
		all, _ := filepath.Glob("/proc/[0-9]*/status") // the pattern is valid
		for _, path := range all {
			status, _ := os.ReadFile(path)
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			if !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", supervisor)) {
				continue
			} else if timer, left, err = timerIn(pid); err == nil {
				return timer, left, nil
			} else if !errors.Is(err, unix.EBADF) {
				failure = err
			}
		}
	}
	return 0, 0, fmt.Errorf("the sandbox's timer could not be read: %w", failure)
}

func timerIn(pid int) (timer int, left time.Duration, err error) {
	const descriptors = 256
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, 0, err
	}
	defer unix.Close(process)
	for fd := range descriptors {
		var setting unix.ItimerSpec
		if timer, err = unix.PidfdGetfd(process, fd, 0); errors.Is(err, unix.EBADF) {
			continue
		} else if err != nil {
			return 0, 0, err
		} else if unix.TimerfdGettime(timer, &setting) == nil && setting.Value.Nano() > 0 {
			return timer, time.Duration(setting.Value.Nano()), nil
		}
		_ = unix.Close(timer)
	}
	return 0, 0, unix.EBADF
}
