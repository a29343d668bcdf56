// Package contract is the model of what a run may do: its types, their canonical
// text and digest, and how one contract inherits from or widens another.
//
// A contract is assumed to be complete and normalised, as package contractfile
// returns it: everything that it extends is merged in, and paths are absolute.
// The package reads no files. It does not decide whether a contract is trusted,
// and the paths that a contract grants may be missing, or be links.
package contract

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// FileName is the name under which contractfile.Find looks for a contract.
const FileName = "cordon.yaml"

// MaxNameSize is the most bytes in a name or a label.
const MaxNameSize = 100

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
	// Isolation is empty if the contract does not say, which means Auto.
	Isolation Isolation
	// Nested lets the workload make namespaces of its own.
	Nested  bool
	Image   Image `json:",omitzero"`
	User    User  `json:",omitempty"`
	Network Network
	// Secrets is sorted by name.
	Secrets []Secret
	// Verify is in the order in which the verifiers run.
	Verify []Verifier
	// Promote is nil if the result goes back into the workspace.
	Promote *Promotion
	// SandboxTools lists what a harness may execute in a sandbox. With none, it gets no sandbox.
	SandboxTools []string
	// SandboxRecipes lists what a recipe may have. Nil allows all, and an empty list only the plain sandbox.
	SandboxRecipes []RecipePart
	// DelegationDepth is nil if the contract does not say. See Depth.
	DelegationDepth *int64
	// Withheld holds the secrets of the contract that this one was delegated from.
	// None may be used, and their sources must stay out of reach.
	Withheld []Secret
	// Environments lists those whose targets may be called. Nil means sandbox alone.
	Environments []Environment
	// WritesRequire lists what every call of a tool that writes must have, whatever the tool's entry says.
	WritesRequire []Requirement
	// Targets and Tools are sorted by name.
	Targets []*Target
	Tools   []*Tool
	// Content holds the prompts and resources, sorted by name.
	Content []*Tool           `json:",omitempty"`
	Budgets map[string]Budget // by unit
	// Issuers is sorted by name.
	Issuers []Issuer `json:",omitempty"`
	// Sources lists the files that were read, the main one first. Presets are not files.
	Sources []Source

	PresetSources []Source `json:"-"` // with the preset's name for a path
	// DefaultSources lists the files of the user's own defaults, which lie beneath the others.
	DefaultSources []Source `json:"-"`
	// FlagPresets are those that the command line added.
	FlagPresets []string `json:"-"`
	HomeDir     string   `json:"-"` // what ~ stood for

	// PathSpellings gives the forms in which paths are shown and digested, which
	// do not depend on where the checkout or the home folder lies.
	PathSpellings map[ListedPath][]string `json:"-"`
}

// AllSources returns every file that was read, those of the user's defaults last.
func (c *Contract) AllSources() []Source { return slices.Concat(c.Sources, c.DefaultSources) }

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
	// Settings is like Home, for files whose credentials are replaced in the copy.
	Settings []string
	// Seed gives the text of files made for each run, by their path from the
	// home folder, with forward slashes.
	Seed map[string]string
	// Hide holds globs that are absolute or start at the workspace.
	Hide []string
	// Protect holds globs that start at the workspace.
	Protect []string
	// Reveal holds globs, from the workspace, of files that are shown with their credentials.
	Reveal []string
}

// A Mode says what becomes of writes to the workspace.
type Mode string

// The workspace modes.
const (
	Staged   Mode = "staged"
	ReadOnly Mode = "readonly"
	Live     Mode = "live"
)

// Modes is ordered from strictest to loosest.
var Modes = []Mode{ReadOnly, Staged, Live}

// Env says which environment variables a run gets beyond the built-in ones.
type Env struct {
	Pass []string
	Set  map[string]string
}

// Unlimited is the value of a limit that is written as "none".
const Unlimited = math.MaxInt

// Limits bounds what a run may use. Zero means that the contract does not say. Memory,
// Disk and Processes then have defaults, which the machine sets and no digest covers.
type Limits struct {
	Time         time.Duration
	Memory, Disk int64 // bytes
	Processes    int
	CPU          CPU
	// ResultSize, in bytes, and ResultEntries bound what is promoted.
	ResultSize    int64
	ResultEntries int
	// KeepDefault names the limits that may not raise the machine's default,
	// because the contract's parent or class is held to that.
	KeepDefault struct{ Memory, Disk, Processes bool }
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
	WaiveCovers      Waiver = "covers"
)

// Waivers lists every Waiver.
var Waivers = []Waiver{WaiveLandlock, WaiveSeccomp, WaiveUnixSockets, WaiveMemory, WaiveProcesses, WaiveDisk, WaiveCovers}

// Network says what a run may contact, and what may contact it.
type Network struct {
	Allow []Rule
	// Requests holds the entries of network.allow that allow only some HTTP requests.
	Requests []RequestRule
	// AskUnlisted has a reviewer decide on a host that no rule lists.
	AskUnlisted bool
	// Quiet lists what is refused with no question and no word on the terminal. It allows nothing.
	Quiet []QuietRule
	// Barred lists the targets' addresses, which only the gate may reach.
	Barred []Rule
	// Resolve pins normalised names to addresses.
	Resolve map[string]netip.Addr
	// Publish lists sandbox ports offered on the host's loopback.
	// HostPorts lists host loopback ports offered in the sandbox.
	Publish, HostPorts []uint16
	// CAFiles holds absolute paths, and CAPEM the certificates that they held at load.
	CAFiles []string
	CAPEM   []byte
	// Proxy is nil if hosts are dialled directly. ProxyAuth gives its user:password.
	Proxy     *Proxy
	ProxyAuth *SecretSource
	// NoProxy lists the hosts that are dialled directly. Its ports mean nothing.
	NoProxy []Rule

	// Filter is set for a sandbox whose harness has narrowed it. It is no part of a contract's text.
	Filter *Filter `json:"-"`

	WholePorts []uint16 `json:"-"` // the HostPorts that were listed without a request rule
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
	return c.Network.AddRule(rule)
}

// AddRule allows an endpoint.
func (n *Network) AddRule(rule Rule) error {
	if err := n.CheckBarred(rule); err != nil {
		return err
	}
	if err := n.open(rule); err != nil {
		return err
	}
	if rule.Host.IsLocalhost() {
		n.WholePorts = AddNew(n.WholePorts, rule.Port)
	} else {
		n.Allow = AddNew(n.Allow, rule)
	}
	return n.CheckProxy()
}

// open adds the host port that a rule on localhost needs.
func (n *Network) open(rule Rule) error {
	switch {
	case !rule.Host.IsLocalhost():
	case rule.Protocol != TCP:
		return Problem("only TCP ports of the host's loopback can be allowed", "pin a name to it under network.resolve, and allow that name")
	case slices.Contains(n.Publish, rule.Port):
		return BothWays(rule.Port)
	default:
		n.HostPorts = AddNew(n.HostPorts, rule.Port)
	}
	return nil
}

// WholePort reports whether a host port is open to anything, and not only to
// the requests that rules name.
func (n *Network) WholePort(port uint16) bool {
	ruled := func(r RequestRule) bool { return r.Host.IsLocalhost() && r.Port == port }
	return slices.Contains(n.WholePorts, port) || slices.Contains(n.HostPorts, port) && !slices.ContainsFunc(n.Requests, ruled)
}

// AddPublish offers a port of the sandbox on the host. It leaves alone the list that n had, which a copy may share.
func (n *Network) AddPublish(port uint16) error {
	if slices.Contains(n.HostPorts, port) {
		return BothWays(port)
	}
	n.Publish = AddNew(slices.Clip(n.Publish), port)
	return nil
}

// BothWays is the error for a port that is both published and reached on the host.
func BothWays(port uint16) *Error {
	return Problem(fmt.Sprintf("port %d is both published and a host port", port), "keep it under only one of network.publish and network.host_ports")
}

// AddNew appends item unless list has it.
func AddNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// Extends reports whether the contract has a preset, directly or through another.
func (c *Contract) Extends(preset string) bool {
	return slices.ContainsFunc(c.PresetSources, func(s Source) bool { return s.Path == preset })
}

// IsName reports whether name is safe to print and to use as a file's name.
func IsName(name string) bool {
	return strings.Trim(name, ". ") != "" && len(name) <= MaxNameSize && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == '/' || r == '\\' || !unicode.IsPrint(r) })
}
