// Package contract reads the YAML file that says what a run may do.
//
// A loaded contract is complete and normalised: every file it extends is
// merged in, paths are absolute, and nothing in those files was ignored. The
// package assumes that the files may be hostile, so it bounds the work spent
// on them. It does not decide whether a contract is trusted, and does not look
// at the paths that a contract grants: they may be missing, or be links.
package contract

import (
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// FileName is the name under which Find looks for a contract.
const FileName = "cordon.yaml"

// Version is the only contract version that this package reads.
const Version = 1

// A Contract lists what a run may do. What it omits is denied.
type Contract struct {
	Version int
	Name    string
	Files   Files
	Env     Env
	// Commands holds names, or absolute paths of files and folders. Nil allows any.
	Commands []string
	Limits   Limits
	Waive    []Waiver
	Network  Network
	// Sources lists the files that were read, the main one first.
	Sources []Source

	// spellings gives the forms in which paths are shown and digested, which
	// do not depend on where the checkout or the home folder lies.
	spellings map[listed][]string
}

// A Source is one file that contributed to a contract.
type Source struct {
	Path string
	// Digest covers the file's text as UTF-8 with LF line ends.
	Digest string
}

// Files says what a run sees of the file system.
type Files struct {
	Workspace Mode
	// Read, Write and Home hold absolute paths. Those in Home lie under the home folder.
	Read, Write, Home []string
	// Hide holds globs that are absolute or start at the workspace.
	Hide []string
	// Protect holds globs that start at the workspace.
	Protect []string
}

// A Mode says what becomes of writes to the workspace.
type Mode string

// The workspace modes.
const (
	Staged   Mode = "staged"
	ReadOnly Mode = "readonly"
	Live     Mode = "live"
)

// modes is ordered from strictest to loosest.
var modes = []Mode{ReadOnly, Staged, Live}

// Env says which environment variables a run gets beyond the built-in ones.
type Env struct {
	Pass []string
	Set  map[string]string
}

// Limits bounds what a run may use. Zero means no limit.
type Limits struct {
	Time         time.Duration
	Memory, Disk int64 // bytes
	Processes    int
}

// A Waiver names a protection that a run may go without where the host lacks it.
type Waiver string

// The protections that can be waived.
const (
	WaiveLandlock    Waiver = "landlock"
	WaiveSeccomp     Waiver = "seccomp"
	WaiveUnixSockets Waiver = "unix-sockets"
	WaiveMemory      Waiver = "memory"
	WaiveProcesses   Waiver = "processes"
	WaiveDisk        Waiver = "disk"
)

var waivers = []Waiver{WaiveLandlock, WaiveSeccomp, WaiveUnixSockets, WaiveMemory, WaiveProcesses, WaiveDisk}

// Network says what a run may contact, and what may contact it.
type Network struct {
	Allow []Rule
	// Resolve pins normalised names to addresses.
	Resolve map[string]netip.Addr
	// Publish lists sandbox ports offered on the host's loopback.
	// HostPorts lists host loopback ports offered in the sandbox.
	Publish, HostPorts []uint16
}

// Default returns the contract of a run that has none: staged, with no network.
func Default() *Contract {
	return &Contract{Version: Version, Files: Files{Workspace: Staged}}
}

// Waives reports whether the contract waives w.
func (c *Contract) Waives(w Waiver) bool {
	return slices.Contains(c.Waive, w)
}

// Allow adds spec, written as in network.allow, to the contract. A port on
// localhost goes to HostPorts. The error is an *Error.
func (c *Contract) Allow(spec string) error {
	rule, err := ParseRule(spec)
	if err != nil {
		return err
	}
	return c.Network.add(rule)
}

func (n *Network) add(rule Rule) error {
	switch {
	case !rule.Host.IsLocalhost():
		n.Allow = addNew(n.Allow, rule)
	case rule.Protocol != TCP:
		return problem("only TCP ports of the host's loopback can be allowed", "pin a name to it under network.resolve, and allow that name")
	case slices.Contains(n.Publish, rule.Port):
		return bothWays(rule.Port)
	default:
		n.HostPorts = addNew(n.HostPorts, rule.Port)
	}
	return nil
}

func bothWays(port uint16) *Error {
	return problem(fmt.Sprintf("port %d is both published and a host port", port), "keep it under only one of network.publish and network.host_ports")
}

func addNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
