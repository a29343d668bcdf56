package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// after runs a script in a sandbox, and calls look with the supervisor's id before the sandbox ends.
func (w workspace) after(script string, look func(pid int)) {
	cmd := w.command(confined("sh", "-ec", script+"; echo; read -r line")...)
	in, err := cmd.StdinPipe()
	check(err)
	out, err := cmd.StdoutPipe()
	check(err)
	cmd.Stderr = os.Stderr
	check(cmd.Start())
	_, err = out.Read(make([]byte, 1))
	check(err)
	look(cmd.Process.Pid)
	_, err = in.Write([]byte("\n"))
	check(err)
	check(cmd.Wait())
}

// peakMemory runs a script in a sandbox, and adds up the most that the
// supervisor and init each had resident, in MB: with the pages that they share counted once, and twice.
func (w workspace) peakMemory(script string) (once, twice float64) {
	w.after(script, func(supervisor int) {
		inits := childrenByParent()[supervisor]
		if len(inits) != 1 {
			check(fmt.Errorf("the supervisor has %d children", len(inits)))
		}
		twice = megabytes(supervisor, "status", "VmHWM") + megabytes(inits[0], "status", "VmHWM")
		once = twice - megabytes(inits[0], "smaps_rollup", "Shared_Clean")
	})
	return once, twice
}

// proportionalMemory adds up the PSS of a process and its descendants, in MB.
func proportionalMemory(pid int) (total float64, processes int) {
	return sumOverTree(pid, "smaps_rollup", "Pss"), len(processTree(pid))
}

func sumOverTree(root int, file, name string) (total float64) {
	for _, pid := range processTree(root) {
		total += megabytes(pid, file, name)
	}
	return total
}

// processTree lists a process and its descendants.
func processTree(pid int) []int {
	tree, children := []int{pid}, childrenByParent()
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i]]...)
	}
	return tree
}

// processorTime adds up what some processes have used themselves.
func processorTime(pids []int) (total time.Duration) {
	for _, pid := range pids {
		var used unix.Timespec
		check(unix.ClockGettime(int32(^pid<<3|2), &used)) // the clock that clock_getcpuclockid(3) gives
		total += time.Duration(used.Nano())
	}
	return total
}

// kernelUse is the kernel's own memory on the whole machine, in MB.
type kernelUse struct{ slab, pageTables, stacks float64 }

func kernelMemory() kernelUse {
	text, err := os.ReadFile("/proc/meminfo")
	check(err)
	read := func(name string) float64 { return float64(field(string(text), name)) * 1024 / 1e6 }
	return kernelUse{read("Slab"), read("PageTables"), read("KernelStack")}
}

func childrenByParent() map[int][]int {
	statuses, err := filepath.Glob("/proc/[0-9]*/status")
	check(err)
	children := map[int][]int{}
	for _, path := range statuses {
		status, _ := os.ReadFile(path)
		parent := field(string(status), "PPid")
		children[parent] = append(children[parent], field(string(status), "Pid"))
	}
	return children
}

func megabytes(pid int, file, name string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	check(err)
	return float64(field(string(text), name)) * 1024 / 1e6
}

func field(status, name string) (value int) {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	_, _ = fmt.Sscan(rest, &value)
	return value
}
