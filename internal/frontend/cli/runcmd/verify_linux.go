package runcmd

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/verifier"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/store"
)

// A choice is which of a run's changes to verify or apply, with receipts from elsewhere.
type choice struct {
	apply.Selection
	receiptFiles []string
	receipts     [][]byte
}

func (c *choice) flags(command *cobra.Command) {
	command.Flags().BoolVar(&c.IncludeHeld, "include-held", false, "also take files that this machine would run or obey")
	command.Flags().StringArrayVar(&c.receiptFiles, "receipt", nil, "a receipt `FILE` from a verifier elsewhere")
}

func (c *choice) complete(r store.Run, paths []string) error {
	if slices.Contains(paths, "") {
		return &statedir.InputError{Msg: "a path is empty", Hint: "name a path, or none to take everything"}
	}
	if err := changes.CheckWorkspace(r); err != nil {
		return err
	}
	place, err := statedir.Locate(r.Workspace)
	if err != nil {
		return err
	}
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			path = filepath.Join(place.Dir, path)
		}
		c.Paths = append(c.Paths, filepath.Clean(path))
	}
	for _, name := range c.receiptFiles {
		envelope, err := readSmall(name)
		if err != nil {
			return err
		}
		c.receipts = append(c.receipts, envelope)
	}
	return nil
}

func readSmall(name string) ([]byte, error) {
	const most = 1 << 20
	file, err := os.Open(name)
	if err != nil {
		return nil, &statedir.InputError{Msg: err.Error()}
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, most+1))
	if len(data) > most {
		err = &statedir.InputError{Msg: name + " is over the limit of 1 MiB"}
	}
	return data, err
}

func verifyCommand(a *invoke.Invocation) *cobra.Command {
	var chosen choice
	var request string
	command := a.Reporting(&cobra.Command{
		Use: "verify RUN [PATH...]", Short: "Run the contract's verifiers on a run's result, and promote nothing", Args: invoke.NeedsRun(-1),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.Resolve(args[0], true)
			if err != nil {
				return err
			}
			if err := chosen.complete(r, args[1:]); err != nil {
				return err
			}
			verdicts, err := promote.Verify(a.State, r.ID, chosen.Selection, chosen.receipts, request)
			if err != nil {
				return err
			}
			return concludeVerify(a, r.ID, verdicts, request)
		},
	})
	chosen.flags(command)
	command.Flags().StringVar(&request, "request", "", "write to a new `DIR` what a verifier elsewhere needs")
	return command
}

func concludeVerify(a *invoke.Invocation, id string, verdicts []promote.Verdict, request string) (err error) {
	if request != "" {
		invoke.Say("wrote the request to %s; its holder answers with: cordon receipt", request)
		verdicts = slices.DeleteFunc(verdicts, func(v promote.Verdict) bool { return v.Digest == "" })
	}
	if a.JSON {
		err = invoke.PrintJSON(map[string]any{"run": id, "verdicts": verdictsToJSON(verdicts)})
	} else {
		printVerdicts(os.Stdout, verdicts)
	}
	if err == nil && slices.ContainsFunc(verdicts, func(v promote.Verdict) bool { return v.Verdict != proof.Accept }) {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}

func printVerdicts(out io.Writer, verdicts []promote.Verdict) {
	for _, v := range verdicts {
		line := v.Verifier + ": " + v.Verdict
		if v.RanResultCode {
			line += " (the result's own code ran)"
		}
		fmt.Fprintln(out, invoke.Escape(line))
		if v.Verdict != proof.Accept || v.Verifier == verifier.StructureName {
			for _, reason := range v.Reasons {
				fmt.Fprintln(out, "  "+safetext.Text(reason, "\t"))
			}
		}
	}
}

// noteworthy leaves out a structural check that has nothing to say.
func noteworthy(verdicts []promote.Verdict) []promote.Verdict {
	return slices.DeleteFunc(slices.Clone(verdicts), func(v promote.Verdict) bool { return v.Verifier == verifier.StructureName && len(v.Reasons) == 0 })
}

type verdictJSON struct {
	Verifier      string   `json:"verifier"`
	Verdict       string   `json:"verdict"`
	Reasons       []string `json:"reasons"`
	RanResultCode bool     `json:"ran_result_code"`
	Result        string   `json:"result,omitempty"`
	Receipt       string   `json:"receipt,omitempty"`
}

func verdictsToJSON(verdicts []promote.Verdict) []verdictJSON {
	list := []verdictJSON{}
	for _, v := range verdicts {
		list = append(list, verdictJSON{v.Verifier, v.Verdict, append([]string{}, v.Reasons...), v.RanResultCode, v.Result, v.Digest})
	}
	return list
}

func receiptCommand(a *invoke.Invocation) *cobra.Command {
	var v contract.Verifier
	var keyFile, output string
	var build bool
	command := a.Command("receipt DIR --key FILE -o FILE -- COMMAND...", "Judge another host's request with a verifier here, and sign the receipt", cobra.MinimumNArgs(2), func(args []string) error {
		v.Run = args[1:]
		if build {
			v.Profile = contract.Build
		}
		return answer(a, args[0], keyFile, output, v)
	})
	command.Flags().StringVar(&keyFile, "key", "", "the verifier's private key `FILE`, from cordon key generate")
	command.Flags().StringVarP(&output, "output", "o", "", "write the receipt to `FILE`")
	command.Flags().StringVar(&v.Name, "name", "", "the verifier's `NAME`, if the key serves several")
	command.Flags().BoolVar(&build, "build", false, "allow processes and throw-away writes")
	return command
}

func answer(a *invoke.Invocation, dir, keyFile, output string, v contract.Verifier) error {
	if keyFile == "" || output == "" {
		return &statedir.InputError{Msg: "--key and -o are both needed"}
	}
	text, err := readSmall(keyFile)
	if err != nil {
		return err
	}
	seed, err := proof.ParsePrivateKey(text)
	if err != nil {
		return &statedir.InputError{Msg: keyFile + ": " + err.Error()}
	}
	if _, err := a.Open(); err != nil {
		return err
	}
	if strings.Contains(v.Run[0], "/") {
		if v.Run[0], err = filepath.Abs(v.Run[0]); err != nil {
			return err
		}
	}
	r, envelope, err := promote.Answer(a.State, dir, seed.Key(), v)
	if err != nil {
		return err
	}
	if err := os.WriteFile(output, envelope, 0o644); err != nil {
		return err
	}
	return concludeVerify(a, r.Run, []promote.Verdict{{Receipt: r, Digest: proof.Digest(proof.EnvelopeOf(envelope))}}, "")
}

// reportPromotion says what the verifiers found, and what became of a product.
// It reports whether that was all there is to say.
func reportPromotion(a *invoke.Invocation, id string, done promote.Promotion, err error, quiet bool) (bool, error) {
	var conflict *apply.ConflictError
	if !quiet || err != nil {
		printVerdicts(os.Stderr, noteworthy(done.Verdicts))
	}
	switch {
	case errors.As(err, &conflict), err == nil && done.Plan != nil:
		return false, err
	case a.JSON && (err == nil || len(done.Verdicts) > 0):
		err = errors.Join(err, invoke.PrintJSON(map[string]any{"run": id, "verdicts": verdictsToJSON(done.Verdicts), "current": done.Current, "version": done.Version}))
	case err != nil || quiet:
	case done.Version == "":
		invoke.Say("removed %s, as there was no earlier version", done.Current)
	default:
		invoke.Say("%s now points to %s", done.Current, done.Version)
	}
	return true, err
}

// handOver ends a run with --out, and returns its exit status.
func handOver(a *invoke.Invocation, r store.Run, f *runFlags, sound bool) (int, error) {
	code := *r.ExitCode
	out, err := promote.Out(a.State, r, sound && code == 0, f.out)
	if err != nil {
		return code, err
	}
	if !f.quiet || !out.Accepted {
		printVerdicts(os.Stderr, out.Verdicts)
	}
	reportLeftOut(out)
	switch {
	case !sound || code != 0:
		invoke.Say("the run failed, so there is no patch; its proof is in %s", out.Proof)
		code = cmp.Or(code, supervisor.ExitNotApplied)
	case !out.Accepted:
		invoke.Say("the result of run %s is refused: %s", r.ID, out.Refusal)
		if out.Patch != "" {
			invoke.Say("what was refused is in %s", out.Patch)
		}
		invoke.Say("the proof is in %s", out.Proof)
		code = supervisor.ExitNotApplied
	case f.quiet:
	case len(out.Verdicts) == 0:
		invoke.Say("run %s changed nothing, so no verifier ran and %s is empty; its proof is in %s", r.ID, out.Patch, out.Proof)
	default:
		invoke.Say("the result of run %s is accepted; wrote %s, and its proof to %s", r.ID, out.Patch, out.Proof)
	}
	return code, nil
}

func reportLeftOut(out promote.Output) {
	notes := diff.Notes{Ignored: out.Review.Ignored}
	if plain, ignored := splitIgnored(notes, diff.Listed(out.LeftOut)); len(plain)+len(ignored) > 0 {
		invoke.Say("left out of the patch, and not shown to the verifiers:")
		printChanges(os.Stderr, plain, diffLines)
		printIgnored(os.Stderr, notes, ignored, summaryLines)
	}
	for _, ref := range out.Commits.LeftOut {
		invoke.Say("left out: the commits on %s, as %s", ref.Name, ref.Waits)
	}
	if out.Bundle != "" {
		sayRefs(out.Commits.Refs)
		invoke.Say("the run's commits are in %s; take them with: git fetch BUNDLE 'refs/heads/*:refs/remotes/cordon/*'", out.Bundle)
	}
}
