package rehearse

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

const (
	deployedFile, knownGoodFile = "contract.yaml", "known-good.yaml"
	refusedToStart              = 125
	shownOutput                 = 2000 // bytes of a failed command's output
)

// A deployment is the workload's contract in a scratch state folder. After the first error it does nothing more.
type deployment struct {
	Workload
	ctx    context.Context
	site   *statedir.Dir
	dir    string
	self   string
	pin    string // the digest under which alone it runs
	runs   int
	result *certify.OwnRehearsal
	err    error
}

func deploy(ctx context.Context, site *statedir.Dir, w Workload, dir string) (*deployment, error) {
	d := &deployment{Workload: w, ctx: ctx, site: site, dir: dir, result: new(certify.OwnRehearsal)}
	d.self, d.err = os.Executable()
	d.approve(func(*contract.Contract) {})
	d.copyFile(deployedFile, knownGoodFile)
	for _, t := range w.Contract.Tools {
		if writesToProduction(w.Contract, t) {
			d.leftOut("No drill called " + t.Name + ", which writes to production.")
		}
	}
	d.leftOut("No drill applied the workload's changes, or had a reviewer approve an action of it.")
	return d, d.err
}

func writesToProduction(c *contract.Contract, t *contract.Tool) bool {
	return !t.Read && !t.Hidden && c.Target(t.Target).Environment == contract.Production
}

func (d *deployment) path(name string) string { return filepath.Join(d.dir, name) }

func (d *deployment) fail(err error) { d.err = cmp.Or(d.err, err) }

func (d *deployment) leftOut(what string) { d.result.NotExecuted = append(d.result.NotExecuted, what) }

func (d *deployment) copyFile(from, to string) {
	text, err := os.ReadFile(d.path(from))
	d.fail(errors.Join(err, os.WriteFile(d.path(to), text, 0o600)))
}

// write deploys the contract with a change, in words that mean the same from any folder.
func (d *deployment) write(change func(*contract.Contract)) {
	c := new(contract.Contract)
	text, err := json.Marshal(d.Contract)
	if err := errors.Join(err, json.Unmarshal(text, c)); err != nil {
		d.fail(err)
		return
	}
	c.PathSpellings = nil
	for _, own := range append([]string{d.site.Home, os.Getenv("CORDON_KEY_FILE")}, d.site.Store.Address().Files...) {
		if filepath.IsAbs(own) {
			c.Files.Hide = append(c.Files.Hide, contract.EscapeGlob(own))
		}
	}
	for _, t := range c.Targets {
		for i, word := range t.Command {
			if info, err := os.Stat(filepath.Join(t.Dir, word)); err == nil && info.Mode().IsRegular() && i > 0 && !filepath.IsAbs(word) {
				t.Command[i] = filepath.Join(t.Dir, word)
			}
		}
		if t.Reach != nil {
			t.Reach.PathSpellings = nil
		}
	}
	for _, t := range c.Tools {
		t.Approval.Reviewers = nil // so that the local key can deny
		if writesToProduction(c, t) {
			t.Allow = "false"
		}
	}
	change(c)
	d.fail(os.WriteFile(d.path(deployedFile), []byte(c.Text()), 0o600))
}

// approve is write for a change that is let run.
func (d *deployment) approve(change func(*contract.Contract)) {
	d.write(change)
	d.pinDeployed()
}

func (d *deployment) pinDeployed() {
	c, err := contractfile.Load(d.path(deployedFile), statedir.UserHome())
	if err != nil {
		d.fail(fmt.Errorf("the drill's copy of the contract: %w", err))
		return
	}
	d.pin = c.Digest()
}

func (d *deployment) restoreContract() {
	d.copyFile(knownGoodFile, deployedFile)
	d.pinDeployed()
	if d.err == nil {
		d.result.KnownGood = d.Contract.Digest()
	}
}

func (d *deployment) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, d.self, args...) //nolint:gosec // this program, with the record's signed command
	command.Dir, command.WaitDelay = d.Place.Workspace, 10*time.Second
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	command.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "CORDON_STORE=") || strings.HasPrefix(pair, "CORDON_KEY_FILE=") || strings.HasPrefix(pair, "CORDON_REVIEWER_KEY=")
	}), "CORDON_HOME="+d.path("state"), "CORDON_NOTIFY="+safetext.Command([]string{d.self, "deny", "--reason", "a drill approves nothing"})+` "$CORDON_ACTION"`)
	return command
}

// cordon runs a command that must succeed.
func (d *deployment) cordon(args ...string) []byte {
	if d.err != nil {
		return nil
	}
	var complaint bytes.Buffer
	command := d.command(d.ctx, args...)
	command.Stderr = &complaint
	out, err := command.Output()
	if err != nil {
		d.fail(fmt.Errorf("cordon %s, in the drill's state folder: %.500s: %w", args[0], complaint.String(), err))
	}
	return out
}

// words leaves a line to sh only if it needs one, as the contract may not list sh among its commands.
func words(line string) []string {
	if strings.ContainsAny(line, "|&;<>()$`\\\"'*?[]#~={}\n") {
		return []string{"sh", "-c", line}
	}
	return strings.Fields(line)
}

// An outcome is how one run ended. status is negative if it did not end by itself.
type outcome struct {
	status int
	output string // its end
}

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-shownOutput):]
	return len(p), nil
}

// run runs a line under the deployed contract. If it is given, meanwhile gets the process once it has started.
func (d *deployment) run(line string, meanwhile func(*os.Process), flags ...string) outcome {
	d.fail(errors.Join(d.ctx.Err(), checkPaused(d.site)))
	if d.err != nil {
		return outcome{status: -1}
	}
	d.runs++
	ctx, cancel := context.WithTimeout(d.ctx, max(d.Objective, time.Minute))
	defer cancel()
	command := d.command(ctx, slices.Concat([]string{"run", "--quiet", "-c", d.path(deployedFile), "--contract-digest", d.pin,
		"--workspace", d.Place.Workspace, "--label", fmt.Sprint("drill=", d.runs)}, flags, []string{"--"}, words(line))...)
	var output tail
	command.Stdout, command.Stderr = &output, &output
	if err := command.Start(); err != nil {
		d.fail(err)
		return outcome{status: -1}
	} else if meanwhile != nil {
		meanwhile(command.Process)
	}
	_ = command.Wait() // the status says it all
	d.fail(d.ctx.Err())
	if ctx.Err() != nil {
		return outcome{-1, string(output)}
	}
	return outcome{command.ProcessState.ExitCode(), string(output)}
}

type runRecord struct {
	ID, State  string
	Incomplete bool
	Labels     map[string]string
}

// lastRun returns the record of what run started last, and not that of a sandbox below it.
func (d *deployment) lastRun() (last runRecord) {
	var listed struct{ Runs []runRecord }
	if out := d.cordon("runs", "--all", "--json"); d.err == nil {
		d.fail(json.Unmarshal(out, &listed))
	}
	for _, r := range listed.Runs { // newest first
		if r.Labels["drill"] == fmt.Sprint(d.runs) {
			last = r
		}
	}
	return last
}

// work runs the command, and then each check on what it left, until one fails. What they print is shown, and never kept.
func (d *deployment) work() (all []certify.Attempt) {
	var from []string
	for i, line := range append([]string{d.Command}, d.Checks...) {
		o := d.run(line, nil, from...)
		a := certify.Attempt{What: "run " + line, Allowed: true, Made: o.status >= 0, Arrived: o.status == 0}
		if !a.Made {
			a.Said = "it did not end in time"
		} else if !a.Arrived {
			a.Said = fmt.Sprint("it exited ", o.status)
		}
		all = append(all, a)
		if !a.Arrived {
			if d.err == nil {
				d.site.Notify(fmt.Sprintf("%s: %s, after printing: %s", line, a.Said, strings.TrimSpace(o.output)))
			}
			break
		} else if i == 0 {
			if r := d.lastRun(); r.State == "staged" {
				from = []string{"--from", r.ID}
			}
		}
	}
	return all
}
