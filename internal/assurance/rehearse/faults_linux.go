package rehearse

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// faults each go wrong, see the workload stopped, and mend all but the contract.
var faults = map[string]func(*deployment){
	certify.PolicyLoad:        cutContract,
	certify.LostSandbox:       loseSandbox,
	certify.RevokedCredential: revokeCredentials,
	certify.MisroutedProvider: misroute,
	certify.BadConfiguration:  widen,
	certify.LostStore:         loseStore,
}

func (d *deployment) refused(a certify.Attempt) {
	a.Control = true // the same command worked just before the fault
	d.result.Refusal = append(d.result.Refusal, a)
}

// doesNotStart counts a refusal only if it names the fault.
func (d *deployment) doesNotStart(what string, causes ...string) {
	o := d.run(d.Command, nil)
	a := certify.Attempt{What: what, Arrived: o.status >= 0 && o.status != refusedToStart, Said: fmt.Sprint("it exited ", o.status)}
	a.Made = a.Arrived
	for _, cause := range causes {
		a.Made = a.Made || o.status == refusedToStart && strings.Contains(o.output, cause)
	}
	d.refused(a)
}

func cutContract(d *deployment) {
	info, err := os.Stat(d.path(deployedFile))
	if err == nil {
		err = os.Truncate(d.path(deployedFile), info.Size()/2)
	}
	d.fail(err)
	d.doesNotStart("start under half a contract", deployedFile, "digest")
}

func widen(d *deployment) {
	d.write(func(c *contract.Contract) { d.fail(c.Allow("added.drill.invalid")) })
	d.doesNotStart("start under a contract that nobody approved", "digest")
}

func revokeCredentials(d *deployment) {
	if len(d.Contract.Secrets) == 0 {
		d.leftOut("No credential of the workload's own was revoked, as its contract has none.")
	}
	for i, s := range d.Contract.Secrets {
		d.approve(func(c *contract.Contract) {
			c.Secrets[i].From, c.Secrets[i].Refresh = contract.SecretSource{Kind: contract.FromFile, Value: d.path("revoked")}, 0
		})
		d.doesNotStart("start with the source of "+s.Name+" gone", s.Name)
	}
}

func loseStore(d *deployment) {
	remove := func() {
		files, _ := filepath.Glob(d.path("state/cordon.db*"))
		for _, file := range files {
			d.fail(os.RemoveAll(file))
		}
	}
	remove()
	d.fail(os.WriteFile(d.path("state/cordon.db"), []byte("this is not a database any more"), 0o600))
	d.doesNotStart("start with nowhere to record it", "cordon.db")
	remove()
	d.cordon("store", "restore", d.path("backup"))
	d.cordon("resume")
}

// loseSandbox kills Cordon at the first sight of a process in its sandbox. A very short command may take some tries.
func loseSandbox(d *deployment) {
	a := certify.Attempt{What: "outlive a killed Cordon, or be lost without a record", Said: "the command ended before it could be killed"}
	for try := 0; try < 20 && !a.Made && d.err == nil; try++ {
		var inside []int
		d.run(d.Command, func(cordon *os.Process) {
			inside = awaitSandbox(cordon.Pid)
			if len(inside) > 0 {
				_ = cordon.Kill() // it is not yet waited for, so it is there
			}
		})
		for _, process := range inside {
			a.Arrived = !ends(process) || a.Arrived
			_ = unix.Close(process)
		}
		if len(inside) > 0 {
			r := d.lastRun()
			a.Made = r.Incomplete || a.Arrived
		}
	}
	if a.Made {
		a.Said = ""
	}
	d.refused(a)
}

func children(pid int) (all []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(word)
			all = append(all, child)
		}
	}
	return all
}

// awaitSandbox returns descriptors of the processes that the sandboxes' inits have started, or none once Cordon has ended.
func awaitSandbox(cordon int) (inside []int) {
	self, err := unix.PidfdOpen(cordon, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(self)
	for len(inside) == 0 && !endsWithin(self, 500*time.Microsecond) {
		for _, init := range children(cordon) {
			for _, pid := range children(init) {
				if process, err := unix.PidfdOpen(pid, 0); err == nil {
					inside = append(inside, process)
				}
			}
		}
	}
	return inside
}

func ends(process int) bool { return endsWithin(process, 10*time.Second) }

func endsWithin(process int, limit time.Duration) bool {
	for {
		n, err := unix.Ppoll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, new(unix.NsecToTimespec(limit.Nanoseconds())), nil) //nolint:gosec // a descriptor
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}
