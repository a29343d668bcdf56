package runcmd

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/contractcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/early"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/frontend/server"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/fleet"
	"github.com/cordon-run/cordon/internal/runs/launch"
	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/store"
)

type runFlags struct {
	choice              admission.Choice
	request             supervisor.Request
	labels              []string
	out                 string
	apply, quiet, learn bool
}

func RunCommand(a *invoke.Invocation) *cobra.Command {
	var f runFlags
	command := &cobra.Command{
		Use: "run [flags] -- COMMAND...", Short: "Run a command confined, with its writes staged",
		Long: "Run a command confined, with its writes staged.\n\n" +
			"Exits as the command did, except: 123 --apply or --out was refused, 124 time limit,\n" +
			"125 Cordon failed or refused to start, 126 not executable, 127 not found.",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a command to run")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error {
			f.request.Command = args
			return run(a, &f)
		},
	}
	flags := command.Flags()
	flags.SetInterspersed(false) // what follows the command is the command's
	contractcmd.ContractFlag(command, &f.choice)
	contractcmd.ClassFlag(command, &f.choice)
	contractcmd.PersonalFlags(command, &f.choice)
	flags.StringVar(&f.choice.Digest, "contract-digest", "", "refuse a contract that does not have this `DIGEST`")
	flags.StringArrayVar(&f.choice.Allow, "allow", nil, "also allow `HOST[:PORT]`")
	flags.StringArrayVar(&f.choice.Publish, "publish", nil, "offer this `PORT` of the sandbox on the host's loopback, at a free port if that one is busy")
	flags.BoolVar(&f.apply, "apply", false, "apply the changes if the command succeeds")
	flags.StringVar(&f.out, "out", "", "verify without applying, and write changes.patch and the proof to a new `DIR`")
	flags.BoolVar(&f.choice.Live, "live", false, "write straight to the workspace, with protected paths read-only")
	flags.StringVar(&f.request.Continue, "continue", "", "start from the staged changes of `RUN`")
	flags.StringVar(&f.request.From, "from", "", "start from a copy of the changes of `RUN[@CHECKPOINT]`, which stays as it is")
	flags.BoolVar(&f.request.Copy, "copy", false, "copy large ignored folders too, and use no overlay")
	flags.StringArrayVar(&f.labels, "label", nil, "record `KEY=VALUE` with the run")
	flags.BoolVar(&f.learn, "learn", false, "deny as usual, then print the contract change that would allow what was refused")
	flags.BoolVarP(&f.quiet, "quiet", "q", false, "print neither the changes nor what was blocked, and ask nothing")
	command.MarkFlagsMutuallyExclusive("apply", "out", "live")
	command.MarkFlagsMutuallyExclusive("continue", "from")
	return command
}

func run(a *invoke.Invocation, f *runFlags) error {
	f.request.Backends = supervisor.WithInit(early.Init())
	defer f.request.Backends.Close()
	defer func() { f.request.Program.Close() }()
	if err := complete(a, f); err != nil {
		return err
	}
	advice := presetAdvice(f.request)
	if advice != "" && !f.quiet {
		invoke.Say("%s", advice)
	}
	if !f.quiet {
		f.request.Starting = func() { mentionUnapplied(a, f.request) }
	}
	f.request.WithTools, f.request.Quiet = true, f.quiet
	f.request.Line = func(text string) string { return "cordon: " + invoke.Escape(text) }
	f.request.Review = !f.quiet && !f.apply && f.out == ""
	prepared, err := supervisor.Prepare(a.State, f.request)
	if err != nil {
		return err
	}
	if tools := prepared.Tools(); tools != nil {
		sandboxes := fleet.Inside(a.State, prepared)
		prepared.OnStop(server.Inside(tools.Listener, tools.Session, sandboxes))
	}
	result, err := prepared.Complete()
	reportEnd(result, f.request.Contract)
	warnProtected(result.Protected)
	dropQuiet(result, f.request.Contract)
	if !f.quiet && !f.learn {
		reportRefusals(result, f.request, advice)
	}
	id, code := result.Run.ID, *result.Run.ExitCode
	waiting := err == nil && result.Run.State == store.Staged
	asking := waiting && !f.apply && f.out == "" && !f.quiet && canAsk()
	switch {
	case f.out != "":
		var outErr error
		code, outErr = handOver(a, result.Run, f, err == nil && !result.Revoked)
		err = errors.Join(err, outErr)
	case waiting && f.apply && code == 0:
		if !invoke.Succeeded(applyRun(a, id, apply.Selection{}, f.quiet)) {
			code = supervisor.ExitNotApplied
		}
	case f.apply && code == 0 && err == nil && f.request.Contract.Promote != nil:
		invoke.Say("run %s did not produce %s", id, f.request.Contract.Promote.Product)
		code = supervisor.ExitNotApplied
	case waiting && f.apply:
		invoke.Say("the command failed, so its changes were not applied")
		fallthrough
	case waiting && !f.quiet:
		invoke.Succeeded(summarise(a, result, asking))
	}
	if f.learn {
		reportLearned(result)
	}
	if err == nil && result.Run.State == store.Finished && result.Run.Stage != "" && f.request.Continue == "" && !f.quiet {
		invoke.Say("run %s left no changes; what it had on the way is in: cordon checkpoints %[1]s", id)
	}
	if asking {
		offer(a, id)
	}
	if err != nil {
		return err
	}
	return invoke.Status(code)
}

func complete(a *invoke.Invocation, f *runFlags) (err error) {
	for _, label := range f.labels {
		key, value, ok := strings.Cut(label, "=")
		if !ok || key == "" {
			return &statedir.InputError{Msg: fmt.Sprintf("--label %q is not KEY=VALUE", label)}
		}
		if f.request.Labels == nil {
			f.request.Labels = map[string]string{}
		}
		f.request.Labels[key] = value
	}
	open := changes.OpenAhead
	if f.request.Continue != "" || f.request.From != "" {
		open = changes.Open
	}
	if f.request.Place, err = a.OpenWith(open); err != nil {
		return err
	}
	earlier := inheritFlags(a, f)
	if err = launch.Govern(a.State, f.choice, &f.request); err != nil {
		return err
	}
	if f.request.Contract.Image.Name == "" && strings.Contains(earlier.ContractText, "\nimage: ") {
		invoke.Say("run %s had an image, and this one has the host's tools; to go on in it, pass --image", earlier.ID)
	}
	if mode := f.request.Contract.Files.Workspace; f.apply && mode != contract.Staged {
		return &statedir.InputError{Msg: "--apply needs a staged workspace, and the contract makes it " + string(mode)}
	}
	if f.out != "" {
		f.out, err = promote.CheckOut(f.out, f.request)
	}
	return err
}

// inheritFlags gives a run the --preset flags and the gVisor of the one that it goes on from, unless it chooses its own.
// It returns that run. If there is none, the supervisor says so.
func inheritFlags(a *invoke.Invocation, f *runFlags) (earlier store.Run) {
	ref, _, _ := strings.Cut(f.request.Continue+f.request.From, "@")
	if ref == "" {
		return earlier
	}
	earlier, _ = a.State.Store.Resolve(ref, f.request.Place.Workspace, true)
	if names := contract.FlagPresets(earlier.ContractText); len(names) > 0 && len(f.choice.Presets) == 0 && f.choice.Digest == "" {
		f.choice.Presets = names
		invoke.Say("going on with --preset %s, as run %s had", strings.Join(names, ","), earlier.ID)
	}
	if f.choice.Isolation == "" && strings.Contains(earlier.ContractText, "\nisolation: "+string(contract.GVisor)+"\n") {
		f.choice.Isolation = string(contract.GVisor)
	}
	return earlier
}

// reportEnd says why a command ended, where it could not say so itself.
func reportEnd(result *supervisor.Result, c *contract.Contract) {
	switch failed := result.NotRun; {
	case failed == nil:
	case failed.NotFound() && c.Image.Name != "":
		invoke.Say("%v", failed)
		invoke.Say("the run has the programs of the image %s, and none of the host's", c.ImageName())
	case failed.NotFound():
		invoke.Say("%v", failed)
		invoke.Say("a program outside the system folders and PATH needs its folder under files.read")
	case c.Commands != nil:
		invoke.Say("%v", failed)
		invoke.Say("the contract lists under commands: %s", strings.Join(c.Commands, ", "))
	default:
		invoke.Say("%v", failed)
	}
	if result.Revoked {
		invoke.Say("run %s was revoked, and its command was ended", result.Run.ID)
	}
	if result.Exit.Exceeded != "" {
		invoke.Say("the command ran into %s", result.Exit.Explain())
	}
	if result.DiskFull {
		invoke.Say("the disk that the run's changes are staged on has filled up, so the command may not have been able to write all that it meant to")
	}
	if result.Foreign != "" {
		invoke.Say("%s has another owner or group, and an overlay cannot write such files (\"Value too large for defined data type\")", result.Foreign)
		invoke.Say("if that is why the command failed, run it again with --copy")
	}
}

func SandboxCommands(a *invoke.Invocation) []*cobra.Command {
	return []*cobra.Command{
		RunCommand(a), diffCommand(a), verifyCommand(a), receiptCommand(a), applyCommand(a),
		checkpointCommand(a), checkpointsCommand(a), rewindCommand(a),
		syncCommand(a), signCommand(a), allowCommand(a), execCommand(a), discardCommand(a), gcCommand(a), doctorCommand(a),
	}
}
