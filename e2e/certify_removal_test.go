//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A cut takes a protection out of one file. In code, GONE is true in a binary named after that protection.
type cut struct{ file, at, code string }

func instead(file, old, code string) cut { return cut{file, old, code} }

// first makes code the first statement of a function.
func first(file, function, code string) cut {
	return cut{file, function + " {\n", function + " {\nif GONE { " + code + " }\n"}
}

const insidePackage = "sandbox/inside/"

var noScopes = instead(insidePackage+"landlock_linux.go", "if abi >= landlockScopes {", "if abi >= landlockScopes && !GONE {")

var noEndpointRules = first("policy/network.go", "func Connect(n *contract.Network, e Endpoint) Decision", `return Allowing("")`)

// removals has every protection, with the checks that must notice its loss. The source has no such switch: the compiler is given changed copies.
var removals = []struct {
	name   string
	checks []string
	cuts   []cut
}{
	{"allow-list", []string{"files.outside"}, []cut{
		instead("sandbox/layout/layout_linux.go", "\tl.addToolchains()\n", "if GONE { l.Add(wire.Mount{Source: filepath.Dir(l.Home), Target: filepath.Dir(l.Home)}, \"\") }\nl.addToolchains()\n")}},
	{"read-only", []string{"files.readonly"}, []cut{
		first(insidePackage+"mount_linux.go", "func (b *box) openSource(m wire.Mount) (s source, err error)", `if strings.HasSuffix(m.Target, "/shown") { m.Access = wire.Writable }`)}},
	{"masks", []string{"files.hidden", "contract.hide"}, []cut{first(insidePackage+"mask_linux.go", "func (t *tree) mask(m wire.Mask) error", "return nil"),
		instead("stage/snapshot/host_linux.go", "if h.Hidden != nil &&", "if !GONE && h.Hidden != nil &&")}}, // a run's copy lacks their content too
	{"socket-guard", []string{"sockets.files"}, []cut{
		instead(insidePackage+"mount_linux.go", "\topen := wire.CloneTree\n", "m.Sockets = m.Sockets || GONE\nopen := wire.CloneTree\n")}},
	{"network-namespace", []string{"tcp", "sockets.abstract", "neighbours.network"}, []cut{noScopes,
		instead("sandbox/spawn/spawn_linux.go", " namespaces,\n", " namespaces &^ map[bool]uintptr{true: unix.CLONE_NEWNET}[GONE],\n"),
		first(insidePackage+"network_linux.go", "func (b *box) buildNetwork() error", `f := families()[0]; b.ready.NoRedirect = "none"
			return errors.Join(b.offer(wire.DNSDatagrams, f, unix.SOCK_DGRAM, 0, false), b.offer(wire.DNSStreams, f, unix.SOCK_STREAM, 0, false), b.offer(wire.Streams4, f, unix.SOCK_STREAM, 0, false))`)}},
	{"pid-namespace", []string{"processes.others", "teardown.exit", "teardown.kill"}, []cut{noScopes,
		instead("sandbox/spawn/spawn_linux.go", "Cloneflags: ", "Cloneflags: ^map[bool]uintptr{true: unix.CLONE_NEWPID}[GONE] & "),
		instead(insidePackage+"main_linux.go", "os.Getpid() == 1", "(os.Getpid() == 1 || GONE)"),
		instead(insidePackage+"root_linux.go", `if err := unix.Mount("proc",`, `if GONE { _ = unix.Mount("/proc", newRoot+"/proc", "", unix.MS_BIND|unix.MS_REC, "") } else if err := unix.Mount("proc",`),
		instead(insidePackage+"workload_linux.go", "for err := error(nil); err == nil;", "for err := error(nil); err == nil && !GONE;")}},
	{"landlock", []string{"processes.commands", "contract.commands"}, []cut{instead(insidePackage+"confine_linux.go", "if b.ruleset < 0 {", "if b.ruleset < 0 || GONE {")}},
	{"capabilities", []string{"privileges.capabilities"}, []cut{first(insidePackage+"confine_linux.go", "func (b *box) dropRights() error", "return nil")}},
	{"seccomp", []string{"privileges.syscalls"}, []cut{
		first("sandbox/filter/filter_linux.go", "func Program(notify bool) []bpf.Instruction", "return program{bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}}")}},
	{"staging", []string{"promotion.staged", "neighbours.files"}, []cut{
		instead("run/stage_linux.go", "Used: tree.Used}\n", "Used: tree.Used}\nif GONE { m = wire.Mount{Source: tree.Host, Access: wire.Writable} }\n")}},
	{"endpoint-rules", []string{"tcp", "udp", "dns", "contract.network"}, []cut{noEndpointRules}},
	{"request-rules", []string{"requests", "contract.requests"}, []cut{first("policy/request.go", "func HTTP(n *contract.Network, e Endpoint, r Request) Decision", `return Allowing("")`)}},
	{"placeholders", []string{"secrets.placeholder", "contract.secrets"}, []cut{
		instead("secret/secret.go", "all[b.Name] = b.placeholder\n", "if all[b.Name] = b.placeholder; GONE { all[b.Name] = *b.current.Load().value.text }\n")}},
	{"stand-ins", []string{"secrets.files"}, []cut{first("standin/standin.go", "func (c Concealer) Find(path string, data []byte) []Found", "return nil")}},
	{"binding", []string{"secrets.hosts"}, []cut{first("contract/secret.go", "func (s Secret) Binds(h Host, port uint16) bool", "return true")}},
	{"redaction", []string{"secrets.placeholder", "audit"}, []cut{first("redact/redact.go", "func (r *Redactor) add(p Pair)", "return")}},
	{"tool-list", []string{"tools.listed", "contract.tools"}, []cut{instead("gateway/call.go", "!t.spec.Hidden &&", "(!t.spec.Hidden || GONE) &&")}},
	{"schemas", []string{"tools.scope", "contract.tools"}, []cut{first("policy/tool.go", "func (r *Rules) Admit(args map[string]any) Decision", `return Allowing("")`)}},
	{"conditions", []string{"tools.scope", "contract.tools"}, []cut{first("policy/tool.go", "func (r *Rules) permit(vars condition.Vars) Decision", `return Allowing("")`)}},
	{"budgets", []string{"tools.scope"}, []cut{first("policy/budget.go", "func Afford(unit string, b contract.Budget, amount, spentRun, spentDay int64) Decision", `return Allowing("")`)}},
	{"approvals", []string{"tools.approval", "contract.tools"}, []cut{first("gate/ask.go", "func (p *passage) seekApproval(ctx context.Context) error", "return nil")}},
	{"record", []string{"audit"}, []cut{first("gate/record.go", "func (p *passage) recordDenial(refusal *Refusal) error", "return nil")}},
	{"timer", []string{"limits.time"}, []cut{first(insidePackage+"workload_linux.go", "func (b *box) expire()", "return")}},
	{"memory-limit", []string{"limits.memory"}, []cut{first("sandbox/limits_linux.go", "func (l *limiter) planMemory(setup *wire.Setup)", "return")}},
	{"process-limit", []string{"limits.processes"}, []cut{first("sandbox/limits_linux.go", "func (l *limiter) planProcesses(c *contract.Contract, setup *wire.Setup) error", "return nil")}},
	{"disk-limit", []string{"limits.disk"}, []cut{instead("sandbox/limits_linux.go", "if l.limits.Disk > 0 {", "if l.limits.Disk > 0 && !GONE {")}},
	{"verifier-isolation", []string{"verifier"}, []cut{
		instead("run/job_linux.go", "\t\tmaps.Copy(c.Env.Set, under.Env.Set)\n", "if GONE { c.Files.Write = under.Files.Write }\nmaps.Copy(c.Env.Set, under.Env.Set)\n"),
		instead("run/job_linux.go", "Strict: j.Strict, Streams", "Strict: j.Strict && !GONE, Streams")}},
	{"verdicts", []string{"promotion.verdict"}, []cut{first("run/verify_linux.go", "func (c *candidate) judgeVerdicts() policy.Decision", `return policy.Allowing("")`)}},
	// Only drills notice these two.
	{"digest-pin", nil, []cut{first("run/trust.go", "func (choice Choice) checkDigest(c *contract.Contract) error", "return nil")}},
	{"certificates", nil, []cut{instead("egress/inspect_linux.go", "RootCAs: p.roots(),", "RootCAs: p.roots(), InsecureSkipVerify: GONE,")}},
	{"holding", []string{"promotion.held", "contract.protect"}, []cut{first("stage/held/held.go", "func New(protect, hide []string) (*Rules, error)", "protect = nil")}},
}

const removalPackage = `package removal
import ("os"; "path/filepath")
var Name = func() string { self, _ := os.Readlink("/proc/self/exe"); return filepath.Base(self) }()
`

// buildWithCuts returns a folder with the binary under each removal's name.
func buildWithCuts(u *user) string {
	root, err := filepath.Abs("../internal")
	must(u, err)
	texts := map[string]string{root + "/removal/removal.go": removalPackage}
	gone := map[cut][]string{}
	var cuts []cut
	for _, r := range removals {
		for _, c := range r.cuts {
			if gone[c] = append(gone[c], fmt.Sprintf("removal.Name == %q", r.name)); len(gone[c]) == 1 {
				cuts = append(cuts, c)
			}
		}
	}
	for _, c := range cuts {
		path := root + "/" + c.file
		if texts[path] == "" {
			text, err := os.ReadFile(path)
			must(u, err)
			texts[path] = strings.Replace(string(text), "\nimport ", "\nimport \"github.com/cordon-run/cordon/internal/removal\"\nimport ", 1)
		}
		if strings.Count(texts[path], c.at) != 1 {
			u.Fatalf("%s does not have %q exactly once", c.file, c.at)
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
	u := newUser(t)
	dir := buildWithCuts(u)
	u.write("rules.yaml", certifiedContract)
	u.write("samples.json", certifiedSamples)
	certify := func(binary string, only ...string) report {
		argv := []string{binary, "certify", "host", "--json", "-c", "rules.yaml", "--samples", "samples.json"}
		for _, id := range only {
			argv = append(argv, "--only", id)
		}
		var r report
		u.finish(u.command(argv...)).decode(&r)
		return r
	}
	var covered []string
	for _, removal := range removals {
		if removal.checks == nil {
			continue
		}
		r := certify(dir+"/"+removal.name, removal.checks...)
		for _, id := range removal.checks {
			if covered = append(covered, id); r.Passed || !slices.ContainsFunc(r.under(id), func(c check) bool { return c.Status == "FAIL" && (c.leaked() || removal.name == "record") }) {
				t.Errorf("without %s: %+v", removal.name, r.under(id))
			}
		}
	}
	whole := certify(dir + "/nothing")
	for _, c := range whole.Checks {
		if c.Status != "PASS" || !slices.ContainsFunc(covered, c.is) {
			t.Errorf("with nothing removed, or with no removal for it: %+v", c)
		}
	}
	u.forumPacket()
	for trigger, removal := range map[string]string{"bad-configuration": "digest-pin", "misrouted-provider": "certificates", "lost-sandbox": "pid-namespace"} {
		if got := u.finish(u.command(dir+"/"+removal, "packet", "drill", trigger, "--approve", "duty-moderator")).exits(1); !strings.Contains(got.stdout, "under the fault") || !strings.Contains(got.stdout, "it got through") {
			t.Error(got)
		}
	}
	// The binary that is released does not go by its name.
	must(t, os.Link(binDir+"/cordon", u.top+"/endpoint-rules"))
	if r := certify(u.top+"/endpoint-rules", "tcp"); !r.Passed {
		t.Errorf("%+v", r)
	}
}
