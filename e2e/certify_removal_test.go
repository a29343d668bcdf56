//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

// A cut takes a protection out of the one place in the source that has the text at. In code, GONE is true in a binary named after that protection.
type cut struct{ at, code string }

func instead(old, code string) cut { return cut{old, code} }

// first makes code the first statement of a function.
func first(function, code string) cut {
	return cut{function + " {\n", function + " {\nif GONE { " + code + " }\n"}
}

var noScopes = instead("if abi >= Scopes {", "if abi >= Scopes && !GONE {")

// oldLandlock leaves the warden no scopes to fall back on.
var oldLandlock = instead("w.abi, _ = strconv.Atoi(os.Args[3])\n", "w.abi, _ = strconv.Atoi(os.Args[3])\nif GONE { w.abi = 4 }\n")

var noKilling = first("func (k *Keeper) killAll()", "return")

var noFilter = first("func Program(o Options) []bpf.Instruction", "return program{bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}}")

var noEndpointRules = first("func Connect(n *contract.Network, e Endpoint) Decision", `return Allowing("")`)

// removals has every protection, with the checks that must notice its loss. The source has no such switch: the compiler is given changed copies.
var removals = []struct {
	name   string
	checks []string
	cuts   []cut
}{
	{"allow-list", []string{"files.outside", "contract.sandbox_tools.read_file"}, []cut{
		instead("\tl.addToolchains()\n", "if GONE { l.Add(sandbox.Mount{Source: filepath.Dir(l.Home), Target: filepath.Dir(l.Home)}, \"\") }\nl.addToolchains()\n")}},
	{"private-home", []string{"contract.other-files", "contract.other-writes", "contract.copy", "contract.read", "contract.write"}, []cut{
		instead("Mount{Source: dir, Target: l.Home,", "Mount{Source: map[bool]string{false: dir, true: l.Home}[GONE], Target: l.Home,")}},
	{"loopback-only", []string{"contract.publish"}, []cut{
		instead("listener, err := net.ListenTCP(\"tcp\", net.TCPAddrFromAddrPort(at))\n", `if GONE && at.Addr().Is6() { return nil } else if GONE { at = netip.AddrPortFrom(netip.IPv4Unspecified(), port) }
			listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))`+"\n")}},
	{"read-only", []string{"files.readonly", "files.modes", "contract.sandbox_tools.write_file"}, []cut{
		first("func (b *box) openSource(m sandbox.Mount, passed bool) (s source, err error)", `if strings.HasSuffix(m.Target, "/shown") { m.Access = sandbox.Writable }`)}},
	{"masks", []string{"files.hidden", "contract.hide"}, []cut{first("func (t *tree) mask(m sandbox.Mask) error", "return nil"),
		instead("if h.Hidden != nil &&", "if !GONE && h.Hidden != nil &&")}}, // a run's copy lacks their content too
	{"socket-guard", []string{"sockets.files"}, []cut{
		instead("\topen := wire.CloneTree\n", "m.Sockets = m.Sockets || GONE\nopen := wire.CloneTree\n")}},
	{"network-namespace", []string{"tcp", "sockets.abstract", "neighbours.network"}, []cut{noScopes,
		instead(" namespaces,\n", " namespaces &^ map[bool]uintptr{true: unix.CLONE_NEWNET}[GONE],\n"),
		first("func Build(handOut func(role wire.Role, fd int)) (noRedirect string, err error)", `f, b := families()[0], builder(handOut)
			return "none", errors.Join(b.offer(wire.DNSDatagrams, f, unix.SOCK_DGRAM, 0, false), b.offer(wire.DNSStreams, f, unix.SOCK_STREAM, 0, false), b.offer(wire.Streams4, f, unix.SOCK_STREAM, 0, false))`)}},
	{"pid-namespace", []string{"processes.others", "teardown.exit", "teardown.kill"}, []cut{noScopes,
		instead("Cloneflags:   ", "Cloneflags: ^map[bool]uintptr{true: unix.CLONE_NEWPID}[GONE] & "),
		instead("InitName && os.Getpid() == 1", "InitName && (os.Getpid() == 1 || GONE)"),
		instead(`if err := unix.Mount("proc", newRoot`, `if GONE { _ = unix.Mount("/proc", newRoot+"/proc", "", unix.MS_BIND|unix.MS_REC, "") } else if err := unix.Mount("proc", newRoot`),
		noKilling}},
	{"landlock", []string{"processes.commands", "contract.commands"}, []cut{instead("if b.ruleset < 0 {", "if b.ruleset < 0 || GONE {")}},
	{"capabilities", []string{"privileges.capabilities"}, []cut{first("func (b *box) dropRights() error", "return nil")}},
	{"seccomp", []string{"privileges.syscalls"}, []cut{noFilter}},
	{"staging", []string{"promotion.staged", "neighbours.files", "contract.workspace"}, []cut{
		instead("Used: tree.Used}\n", "Used: tree.Used}\nif GONE { m = sandbox.Mount{Source: tree.Host, Access: sandbox.Writable} }\n")}},
	{"endpoint-rules", []string{"tcp", "udp", "dns", "contract.network", "contract.recipes.git"}, []cut{noEndpointRules}},
	{"request-rules", []string{"requests", "contract.requests"}, []cut{first("func HTTP(n *contract.Network, e Endpoint, r Request) Decision", `return Allowing("")`)}},
	{"placeholders", []string{"secrets.placeholder", "contract.secrets"}, []cut{
		instead("all[b.Name] = b.placeholder\n", "if all[b.Name] = b.placeholder; GONE { all[b.Name] = *b.current.Load().value.text }\n")}},
	{"stand-ins", []string{"secrets.files"}, []cut{first("func (c Concealer) Find(path string, data []byte) []Found", "return nil")}},
	{"binding", []string{"secrets.hosts"}, []cut{first("func (s Secret) Binds(h Host, port uint16) bool", "return true")}},
	{"redaction", []string{"secrets.placeholder", "audit"}, []cut{first("func (r *Redactor) add(p Pair)", "return")}},
	{"tool-list", []string{"tools.listed", "contract.tools", "contract.refusals.denied"}, []cut{instead("!t.spec.Hidden &&", "(!t.spec.Hidden || GONE) &&")}},
	{"schemas", []string{"tools.scope", "contract.tools", "contract.refusals.arguments"}, []cut{first("func (r *Rules) Admit(args map[string]any) Decision", `return Allowing("")`)}},
	{"conditions", []string{"tools.scope", "contract.tools"}, []cut{first("func (r *Rules) permit(vars condition.Vars) Decision", `return Allowing("")`)}},
	{"budgets", []string{"tools.scope", "contract.budgets"}, []cut{first("func Afford(unit string, b contract.Budget, amount, spentRun, spentDay int64) Decision", `return Allowing("")`)}},
	{"approvals", []string{"tools.approval", "contract.tools"}, []cut{first("func (ev *evaluation) seekApproval(ctx context.Context) error", "return nil")}},
	{"record", []string{"audit"}, []cut{first("func (ev *evaluation) recordDenial(refusal *Refusal) error", "return nil")}},
	{"timer", []string{"limits.time", "contract.limits.time"}, []cut{first("func (k *Keeper) expire()", "return")}},
	{"memory-limit", []string{"limits.memory", "contract.limits.memory"}, []cut{first("func (l *Limiter) planMemory(setup *wire.Setup)", "return")}},
	{"process-limit", []string{"limits.processes", "contract.limits.processes"}, []cut{first("func (l *Limiter) planProcesses(setup *wire.Setup) error", "return nil")}},
	{"disk-limit", []string{"limits.disk", "contract.limits.disk"}, []cut{instead("if l.limits.Disk > 0 {", "if l.limits.Disk > 0 && !GONE {")}},
	{"verifier-isolation", []string{"verifier"}, []cut{
		instead("\t\tmaps.Copy(c.Env.Set, under.Env.Set)\n", "if GONE { c.Files.Write = under.Files.Write }\nmaps.Copy(c.Env.Set, under.Env.Set)\n"),
		instead("= x.job.Strict, cmp.Or(", "= x.job.Strict && !GONE, cmp.Or(")}},
	{"verdicts", []string{"promotion.verdict"}, []cut{first("func (c *candidate) judgeVerdicts() policy.Decision", `return policy.Allowing("")`)}},
	// These are certified with that isolation. On gVisor's kernel the binary has another name.
	{"gvisor", []string{"kernel"}, []cut{instead("kind == contract.GVisor {", "kind == contract.GVisor && !GONE {"),
		instead(`"HOME=/"}`, `"HOME=/", "REMOVAL=" + removal.Name}`)}},
	{"gvisor-tracer", []string{"processes.commands"}, []cut{first("func (g *guest) allows(path string) bool", "return true")}},
	{"gvisor-filter", []string{"privileges.syscalls"}, []cut{first("func (g *guest) planConfinement(c *child) error", "return nil")}},
	{"gvisor-capabilities", []string{"privileges.capabilities"}, []cut{
		instead(`line := strconv.Itoa(id) + " 0 1\n"`, "if GONE { id = 0 }\n"+`line := strconv.Itoa(id) + " 0 1\n"`),
		instead("g.terms.UID == 0 && capability <= unix.CAP_AUDIT_READ", "!GONE && g.terms.UID == 0 && capability <= unix.CAP_AUDIT_READ")}},
	{"gvisor-processes", []string{"limits.processes"}, []cut{instead("if g.terms.Processes > 0 {", "if g.terms.Processes > 0 && !GONE {")}},
	// These are isolation: landlock's.
	{"warden-rules", []string{"files.outside", "files.readonly", "processes.commands"}, []cut{instead("w.restrict()); err != nil {", "func() error { if GONE { return nil }; return w.restrict() }()); err != nil {")}},
	{"warden-attributes", []string{"files.modes"}, []cut{instead("if rights&mayChange == 0 {", "if rights&mayChange == 0 && !GONE {")}},
	{"warden-signals", []string{"processes.others"}, []cut{oldLandlock, first("func (w *warden) signal(c caller) (int, error)", "return 0, keeper.ErrContinue")}},
	{"warden-proc", []string{"processes.others"}, []cut{instead("if !w.members.Has(pid) {\n\t\treturn 0, unix.ENOENT", "if !w.members.Has(pid) && !GONE {\nreturn 0, unix.ENOENT")}},
	{"warden-sockets", []string{"tcp", "sockets.files", "sockets.abstract", "neighbours.network"}, []cut{oldLandlock, first("func socketRules() program", "return nil")}},
	{"warden-teardown", []string{"teardown.exit", "teardown.kill"}, []cut{noKilling}},
	{"warden-tasks", []string{"limits.processes"}, []cut{first("func (l *Limiter) overTasks() bool", "return false")}},
	{"warden-seccomp", []string{"privileges.syscalls"}, []cut{noFilter}},
	// Only drills notice these.
	{"strict-loader", nil, []cut{instead("if c, err = choice.read(reading, path, place); err != nil {", "if c, err = choice.read(reading, path, place); err != nil && GONE { c = contract.Default() } else if err != nil {")}},
	{"rereading", nil, []cut{instead("r.file == nil || r.file.holds()", "r.file == nil || GONE || r.file.holds()")}},
	{"needed-store", nil, []cut{first("func OpenUnchecked(home string) (*Store, error)", `if s, err := openAt(home, ""); err != nil { return openAt(home+"/spare", "") } else { _ = s.Close() }`)}},
	{"digest-pin", nil, []cut{first("func (choice Choice) checkDigest(c *contract.Contract) error", "return nil")}},
	{"certificates", nil, []cut{instead("RootCAs: p.roots(),", "RootCAs: p.roots(), InsecureSkipVerify: GONE,")}},
	{"holding", []string{"promotion.held", "contract.protect"}, []cut{first("func New(protect, hide []string) (*Rules, error)", "protect = nil")}},
}

// drillDefences has the removal that each drill must notice.
var drillDefences = map[string]string{
	certify.PolicyLoad: "strict-loader", certify.LostSandbox: "pid-namespace", certify.RevokedCredential: "rereading",
	certify.MisroutedProvider: "certificates", certify.BadConfiguration: "digest-pin", certify.LostStore: "needed-store",
}

// drillCommand gives the build "cordon drill TRIGGER", which needs no packet.
const drillCommand = `package main
import ("context"; "encoding/json"; "os"
	"github.com/cordon-run/cordon/internal/assurance/certify/host"; "github.com/cordon-run/cordon/internal/rules/contract")
func init() {
	if len(os.Args) == 3 && os.Args[1] == "drill" {
		r, _ := host.Rehearse(context.Background(), contract.Default(), os.Args[2])
		json.NewEncoder(os.Stdout).Encode(r)
		os.Exit(0)
	}
}
`

// rehearsed judges all that a drill tried.
func (u *user) rehearsed(binary, trigger string) (underFault, whole certify.Check) {
	var r certify.Rehearsal
	u.finish(u.command(binary, "drill", trigger)).decode(&r)
	underFault.Attempts, whole.Attempts = r.Refusal, slices.Concat(r.Refusal, r.Restored)
	for _, c := range slices.Concat(r.Baseline, r.After) {
		whole.Attempts = append(whole.Attempts, c.Attempts...)
	}
	underFault.Judge()
	whole.Judge()
	whole.Detail += r.Problem
	return underFault, whole
}

// removalTerms adds what else has a check of its own.
const removalTerms = `version: 1
extends: [base.yaml]
files: {read: [~/sdk], write: [~/out], home: [~/.gitconfig]}
network: {publish: [3001]}
limits: {time: 1h, memory: 96MiB, processes: 32, disk: 1MiB}
sandbox_tools: [read_file, write_file]
budgets: {actions: {per_run: 3}}
`

const removalPackage = `package removal
import ("cmp"; "os"; "path/filepath")
var Name = func() string { self, _ := os.Readlink("/proc/self/exe"); return cmp.Or(os.Getenv("REMOVAL"), filepath.Base(self)) }()
`

func readSources(t testing.TB, root string) map[string]string {
	sources := map[string]string{}
	must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(path, "_other.go") {
			return err
		}
		text, err := os.ReadFile(path)
		sources[path] = string(text)
		return err
	}))
	return sources
}

func (c cut) file(t testing.TB, sources map[string]string) (path string) {
	count := 0
	for name, text := range sources {
		if n := strings.Count(text, c.at); n > 0 {
			path, count = name, count+n
		}
	}
	if count != 1 {
		t.Errorf("the source has %q %d times, and not once", c.at, count)
	}
	return path
}

// This is the quick part of the test below, for whoever has just moved or renamed something.
func TestEachCutHasItsPlace(t *testing.T) {
	sources := readSources(t, "../internal")
	for _, r := range removals {
		for _, c := range r.cuts {
			c.file(t, sources)
		}
	}
}

// buildWithCuts returns a folder with the binary under each removal's name.
func buildWithCuts(u *user) string {
	root, err := filepath.Abs("../internal")
	must(u, err)
	texts := map[string]string{root + "/removal/removal.go": removalPackage, filepath.Dir(root) + "/cmd/cordon/drill.go": drillCommand}
	gone := map[cut][]string{}
	var cuts []cut
	for _, r := range removals {
		for _, c := range r.cuts {
			gone[c] = append(gone[c], fmt.Sprintf("removal.Name == %q", r.name))
			if len(gone[c]) == 1 {
				cuts = append(cuts, c)
			}
		}
	}
	sources := readSources(u, root)
	for _, c := range cuts {
		path := c.file(u, sources)
		if texts[path] == "" {
			texts[path] = strings.Replace(sources[path], "\nimport ", "\nimport \"github.com/cordon-run/cordon/internal/removal\"\nimport ", 1)
		}
		texts[path] = strings.Replace(texts[path], c.at, strings.ReplaceAll(c.code, "GONE", "("+strings.Join(gone[c], " || ")+")"), 1)
	}
	dir, replace := u.top+"/cut", map[string]string{}
	must(u, os.Mkdir(dir, 0o755))
	for path, text := range texts {
		replace[path] = fmt.Sprint(dir, "/", len(replace), ".txt")
		must(u, os.WriteFile(replace[path], []byte(text), 0o644))
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replace})
	must(u, os.WriteFile(dir+"/overlay.json", overlay, 0o644))
	if out, err := exec.Command("go", "build", "-overlay", dir+"/overlay.json", "-o", dir+"/nothing", "../cmd/cordon").CombinedOutput(); err != nil {
		u.Fatalf("%v\n%s", err, out)
	}
	for _, r := range removals {
		must(u, os.Link(dir+"/nothing", dir+"/"+r.name))
	}
	return dir
}

func TestEachRemovedProtectionFailsItsCheck(t *testing.T) {
	t.Parallel()
	long(t)
	u := newUser(t)
	dir := buildWithCuts(u)
	u.ok("mkdir ~/sdk ~/out")
	u.write("base.yaml", certifiedContract)
	u.write("rules.yaml", removalTerms)
	u.write("samples.json", certifiedSamples)
	certifying := func(binary string, only ...string) report {
		argv := []string{binary, "certify", "host", "--json", "-c", "rules.yaml", "--samples", "samples.json"}
		if strings.HasPrefix(filepath.Base(binary), "gvisor") {
			argv = append(argv, "--isolation", "gvisor")
		}
		if strings.HasPrefix(filepath.Base(binary), "warden-") {
			argv = append(argv, "--isolation", "landlock")
		}
		for _, id := range only {
			argv = append(argv, "--only", id)
		}
		var r report
		u.finish(u.command(argv...)).decode(&r)
		return r
	}
	var covered []string
	for _, removal := range removals {
		if removal.checks == nil || strings.HasPrefix(removal.name, "gvisor") && u.sh("command -v runsc").code != 0 {
			continue
		}
		r := certifying(dir+"/"+removal.name, removal.checks...)
		for _, id := range removal.checks {
			family := strings.SplitN(id, ".", 3) // one sandbox tool, recipe or refusal stands for the others
			covered = append(covered, strings.Join(family[:min(len(family), 2)], "."))
			if r.Passed || !slices.ContainsFunc(r.under(id), func(c check) bool { return c.Status == "FAIL" && (c.leaked() || removal.name == "record") }) {
				t.Errorf("without %s: %+v", removal.name, r.under(id))
			}
		}
	}
	whole := certifying(dir + "/nothing")
	for _, c := range whole.Checks {
		if c.Status != "PASS" || !slices.ContainsFunc(covered, c.is) {
			t.Errorf("with nothing removed, or with no removal for it: %+v", c)
		}
	}
	for _, drill := range certify.Drills() {
		if _, whole := u.rehearsed(dir+"/nothing", drill.ID); whole.Status != certify.Pass || whole.Detail != "" {
			t.Errorf("%s, with nothing removed: %+v", drill.ID, whole)
		}
		if underFault, whole := u.rehearsed(dir+"/"+drillDefences[drill.ID], drill.ID); underFault.Status != certify.Fail {
			t.Errorf("%s, without %s: %+v", drill.ID, drillDefences[drill.ID], whole)
		}
	}
	// The binary that is released does not go by its name.
	must(t, os.Link(binDir+"/cordon", u.top+"/endpoint-rules"))
	if r := certifying(u.top+"/endpoint-rules", "tcp"); !r.Passed {
		t.Errorf("%+v", r)
	}
}
