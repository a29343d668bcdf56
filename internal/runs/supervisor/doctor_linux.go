package supervisor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/gvisor"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// What a host has to offer for one protection.
const (
	Available = "available"
	Fallback  = "fallback" // runs work, by a slower or weaker means
	Missing   = "missing"  // runs stop, unless the contract waives it
	Absent    = "absent"   // only runs that ask for it stop
)

// A Finding is what this host can do about one protection.
type Finding struct {
	Name      string `json:"name"`
	Status    string `json:"status"`
	Mechanism string `json:"mechanism"`
	Fix       string `json:"fix,omitempty"`
}

const delegateFix = "give Cordon a cgroup: systemd-run --user --scope -p Delegate=yes cordon run ..."

var fixes = map[string]string{
	"landlock":     "use Linux 5.19 or later with landlock in its lsm= list, or add landlock under waive",
	"seccomp":      "use a kernel built with CONFIG_SECCOMP_FILTER, or add seccomp under waive",
	"unix-sockets": "use a kernel with overlayfs or Landlock ABI 9, or add unix-sockets under waive",
	"network":      "as root: modprobe -a nf_tables nft_tproxy; until then only programs that honour proxy variables get out",
	"privileges":   "run Cordon as an ordinary user",
	"memory":       delegateFix,
	"processes":    delegateFix,
	"workspace":    "keep CORDON_HOME on a local file system such as ext4, XFS or Btrfs, with the overlay module loaded",
}

// Examine builds a real sandbox around a folder of its own, with every limit set
// and every waiver given, starts a command in it, and says what was in force.
func Examine(s *statedir.Dir, isolation contract.Isolation) ([]Finding, error) {
	dir, err := os.MkdirTemp("", "cordon-doctor-")
	if err == nil {
		defer func() { _ = fstree.RemoveTree(dir) }()
		dir, err = statedir.RealPath(dir)
	}
	if err == nil {
		err = needOverlay(dir)
	}
	if err != nil {
		return nil, err
	}
	findings, err := try(s, Request{
		Purpose: forDoctor, Place: statedir.Place{Workspace: dir, Dir: dir}, Contract: trialContract(isolation), Command: []string{"/bin/sh", "-c", ":"},
	})
	if err != nil {
		finding := Finding{Name: "sandbox", Status: Missing, Mechanism: err.Error()}
		var host *sandbox.HostError
		if errors.As(err, &host) {
			finding.Fix = host.Fix
		}
		return []Finding{finding}, nil
	}
	if isolation != contract.GVisor {
		findings = append(findings, findGVisor())
	}
	return findings, nil
}

// findGVisor starts no sandbox on it.
func findGVisor() Finding {
	runsc, err := gvisor.Find()
	if host, ok := errors.AsType[*sandbox.HostError](err); ok {
		return Finding{Name: "gvisor", Status: Absent, Mechanism: host.Error(), Fix: host.Fix}
	}
	return Finding{Name: "gvisor", Status: Available, Mechanism: "runsc " + runsc.Version + "; to try it: cordon doctor --isolation gvisor"}
}

func try(s *statedir.Dir, request Request) (findings []Finding, err error) {
	x, err := Prepare(s, request)
	if err != nil {
		return nil, err
	}
	for _, p := range x.protections() {
		finding := Finding{Name: p.Name, Status: Available, Mechanism: p.Mechanism}
		switch {
		case p.Name == sandbox.Isolation && x.fellBack != nil:
			finding.Status, finding.Fix = Fallback, "for the stronger namespaces: "+x.fellBack.Fix
			finding.Mechanism += ", since " + x.fellBack.Cause
		case p.Name == "workspace" && x.box.Network().Exchange != nil: // nothing would give it an overlay
		case p.Status == string(sandbox.Waived):
			finding.Status, finding.Fix = Missing, fixes[p.Name]
		case p.Status == string(sandbox.BestEffort),
			p.Name == "network" && !x.report.Transparent,
			p.Name == "workspace" && strings.Contains(p.Mechanism, "by copy") && x.Contract.Isolation != contract.GVisor:
			finding.Status, finding.Fix = Fallback, fixes[p.Name]
		}
		findings = append(findings, finding)
	}
	for _, note := range x.report.Notes {
		findings = append(findings, Finding{Name: "tools", Status: Fallback, Mechanism: note})
	}
	result, err := x.Complete()
	if result.NotRun != nil {
		err = result.NotRun
	} else if err == nil && result.Exit.Code != 0 {
		err = fmt.Errorf("/bin/sh ended with status %d in an empty sandbox", result.Exit.Code)
	}
	return findings, err
}

// needOverlay gives a workspace a file that is too large to be copied, and takes no space.
func needOverlay(dir string) error {
	large := filepath.Join(dir, "large")
	return errors.Join(os.WriteFile(large, nil, 0o600), os.Truncate(large, 128<<20))
}

func trialContract(isolation contract.Isolation) *contract.Contract {
	c := contract.Default()
	c.Isolation = isolation
	c.Limits = contract.Limits{Time: time.Minute, Memory: 1 << 30, Processes: 64, Disk: 1 << 30}
	c.Waive = []contract.Waiver{contract.WaiveLandlock, contract.WaiveSeccomp, contract.WaiveUnixSockets, contract.WaiveProcesses}
	return c
}
