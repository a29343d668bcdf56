package keeper

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Thread runs functions on one kernel thread that nothing else uses.
// Capabilities, Landlock and seccomp bind a thread and what it starts, so init
// confines a thread and starts the workload from it, with no program between.
type Thread chan func()

// NewThread starts one, which is never ended.
func NewThread() Thread {
	t := make(Thread, 1)
	go func() {
		runtime.LockOSThread() // never unlocked: Go must not reuse it
		for work := range t {
			work()
		}
	}()
	return t
}

// Begin does not wait.
func (t Thread) Begin(work func() error) <-chan error {
	done := make(chan error, 1)
	t <- func() { done <- work() }
	return done
}

// Do waits for the work to be done.
func (t Thread) Do(work func() error) error { return <-t.Begin(work) }

// PinProcessors keeps the calling thread to some of the processors that it may use. The clock picks them, so that sandboxes spread.
func PinProcessors(count int) error {
	if count == 0 {
		return nil
	}
	var allowed, chosen unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return fmt.Errorf("keep limits.cpu: %w", err)
	}
	var all []int
	for processor := 0; len(all) < allowed.Count(); processor++ {
		if allowed.IsSet(processor) {
			all = append(all, processor)
		}
	}
	first := int(time.Now().UnixMicro() % int64(len(all)))
	for i := range min(count, len(all)) {
		chosen.Set(all[(first+i)%len(all)])
	}
	return unix.SchedSetaffinity(0, &chosen)
}

// RaiseOOMScore has the kernel end the workload, which inherits the score, before
// the user's own programs if memory runs out.
func RaiseOOMScore() {
	const path, score = "/proc/self/oom_score_adj", 500
	text, _ := os.ReadFile(path)
	if now, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && now < score {
		_ = os.WriteFile(path, []byte(strconv.Itoa(score)), 0)
	}
}
