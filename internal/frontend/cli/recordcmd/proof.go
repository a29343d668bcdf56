package recordcmd

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/proofdir"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/proofs"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func ProofCommand(a *invoke.Invocation) *cobra.Command {
	return invoke.Group("proof", "Export a run's signed evidence, or check it offline", proofExportCommand(a), proofVerifyCommand(a), proofPushCommand(a))
}

func proofExportCommand(a *invoke.Invocation) *cobra.Command {
	var (
		to                   proofs.Export
		since, until, bundle string
	)
	command := a.Reporting(&cobra.Command{
		Use: "export (RUN | --since TIME --until TIME) -o DIR", Short: "Write the proof of a run, or of every run in a period",
		Args: func(command *cobra.Command, args []string) error {
			switch {
			case to.Dir == "":
				return errors.New("name the folder to write with -o DIR")
			case since == "" && until == "":
				return invoke.NeedsRun(0)(command, args)
			case len(args) > 0:
				return errors.New("name a run or a period, not both")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, args []string) error {
			if bundle != "" {
				seed, err := invoke.ParseFlagFile("sign", bundle, proof.ParsePrivateKey)
				if err != nil {
					return err
				}
				to.Bundle = seed.Key()
			}
			if len(args) == 0 {
				return exportPeriod(a, since, until, to)
			}
			r, err := a.Resolve(args[0], false)
			if err == nil {
				err = proofs.ExportRun(a.State, r.ID, to)
			}
			if err != nil {
				return err
			}
			open := r.State == store.Granted
			if open {
				invoke.Say("the run is still open, and its proof says so")
			}
			return exported(a, to.Dir, "run "+r.ID, map[string]any{"run": r.ID, "incomplete": r.Incomplete, "open": open})
		},
	})
	flags := command.Flags()
	flags.StringVarP(&to.Dir, "output", "o", "", "write to `DIR`, which must be new or empty")
	flags.BoolVar(&to.Disclose, "disclose", false, "include the private text, not only its digests: commands, request paths, messages, verifiers' output and what reviewers were shown")
	flags.StringVar(&bundle, "sign", "", "also sign with the bundle key in `FILE`")
	flags.StringVar(&since, "since", "", "runs that started at or after `TIME`: a date, RFC 3339, or a time ago such as 24h")
	flags.StringVar(&until, "until", "", "runs that started before `TIME`, which may also be now")
	command.MarkFlagsRequiredTogether("since", "until")
	return command
}

func exportPeriod(a *invoke.Invocation, from, upTo string, to proofs.Export) error {
	since, errSince := parseMoment("since", from)
	until, errUntil := parseMoment("until", upTo)
	if err := errors.Join(errSince, errUntil); err != nil {
		return err
	} else if !since.Before(until) {
		return &statedir.InputError{Msg: "--since must come before --until"}
	}
	if _, err := a.Open(); err != nil {
		return err
	}
	runs, running, err := proofs.ExportPeriod(a.State, since, until, to)
	if err != nil {
		return err
	} else if running > 0 {
		invoke.Say("left out, as still running: %s", invoke.Count(running, "run"))
	}
	return exported(a, to.Dir, invoke.Count(runs, "run"), map[string]any{"runs": runs, "running": running})
}

func exported(a *invoke.Invocation, dir, what string, fields map[string]any) error {
	fields["dir"] = dir
	return a.Report(fields, "wrote the proof of %s to %s; the key that verifies it is printed by: cordon key public", what, dir)
}

// parseMoment takes a time with no zone as local.
func parseMoment(flag, text string) (time.Time, error) {
	if text == "now" {
		return time.Now(), nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02T15:04:05"} {
		if t, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return t, nil
		}
	}
	return time.Time{}, &statedir.InputError{Msg: fmt.Sprintf("--%s %s is not a time", flag, text), Hint: "write 2026-01-31, 2026-01-31T09:00:00Z, 24h or now"}
}

// ProofFlags is what "proof verify" is given from outside the proof.
type ProofFlags struct {
	Key, Trust, tree, file, contract, earlier, patch string
	produced                                         bool
}

func proofVerifyCommand(a *invoke.Invocation) *cobra.Command {
	var f ProofFlags
	command := a.Command("verify (DIR | ZIP) (--key FILE | --trust FILE)", "Check a proof offline, and print what it does and does not show", cobra.ExactArgs(1), func(args []string) error {
		report, err := f.verify(args[0])
		return printProof(a, report, err)
	})
	flags := command.Flags()
	flags.StringVar(&f.Key, "key", "", "the host's public key, as PEM, in `FILE`")
	flags.StringVar(&f.Trust, "trust", "", "a `FILE` with lines of ROLE NAME KEY")
	flags.StringVar(&f.tree, "tree", "", "check that `DIR` holds what was promoted")
	flags.BoolVar(&f.produced, "produced", false, "compare --tree and --file with what the run produced, promoted or not")
	flags.StringVar(&f.file, "file", "", "check that `FILE` is part of what was promoted")
	flags.StringVar(&f.patch, "patch", "", "check that `FILE` is the accepted patch (default: a changes.patch beside DIR)")
	flags.StringVar(&f.contract, "contract-digest", "", "require the contract with this `DIGEST`")
	flags.StringVar(&f.earlier, "since-checkpoint", "", "require that the log extends the checkpoint in `FILE`")
	command.MarkFlagsOneRequired("key", "trust")
	command.MarkFlagsMutuallyExclusive("key", "trust")
	return command
}

func (f ProofFlags) Options() (o proofdir.Options, err error) {
	o.Contract = f.contract
	if f.contract != "" && !proof.IsDigest(f.contract) {
		return o, &statedir.InputError{Msg: "--contract-digest takes sha256: and 64 hexadecimal digits"}
	}
	if f.Key != "" {
		o.Key, err = invoke.ParseFlagFile("key", f.Key, proof.ParsePublicKey)
	} else if o.Trust, err = invoke.ParseFlagFile("trust", f.Trust, proof.ParseTrust); err == nil && len(o.Trust.Keys(proof.RoleHost)) == 0 {
		err = &statedir.InputError{Msg: f.Trust + " lists no host key", Hint: "the host prints its lines with: cordon key trust"}
	}
	if err == nil && f.earlier != "" {
		o.Earlier, err = invoke.ParseFlagFile("since-checkpoint", f.earlier, func(text []byte) ([]byte, error) { return append([]byte{}, text...), nil })
	}
	return o, err
}

func (f ProofFlags) verify(path string) (*proofdir.Report, error) {
	o, err := f.Options()
	if err != nil {
		return nil, err
	}
	folder, opened, err := openProof(path)
	if _, broken := errors.AsType[*proofdir.BrokenError](err); broken {
		return nil, err
	} else if err != nil {
		return nil, &statedir.InputError{Msg: "the proof: " + err.Error()}
	}
	defer opened.Close()
	o.Produced = f.produced
	if f.tree != "" {
		if o.Tree, err = os.OpenRoot(f.tree); err != nil {
			return nil, &statedir.InputError{Msg: "--tree: " + err.Error()}
		}
		defer o.Tree.Close()
	}
	if f.file != "" {
		file, err := os.Open(f.file)
		if err != nil {
			return nil, &statedir.InputError{Msg: "--file: " + err.Error()}
		}
		defer file.Close()
		o.File = file
	}
	patch, err := f.openPatch(path)
	if err != nil {
		return nil, &statedir.InputError{Msg: "the patch: " + err.Error()}
	} else if patch != nil {
		defer patch.Close()
		o.PatchFile, o.PatchFound = patch, f.patch == ""
	}
	return proofdir.Verify(folder, o)
}

// openProof takes a proof's folder, or a zip of it, which is read in place.
func openProof(path string) (fs.FS, io.Closer, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	} else if info.IsDir() {
		root, err := os.OpenRoot(path)
		if err != nil {
			return nil, nil, err
		}
		return root.FS(), root, nil
	} else if !info.Mode().IsRegular() {
		return nil, nil, errors.New(path + " is neither a folder nor a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	folder, err := proofdir.OpenDownload(file, info.Size())
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return folder, file, nil
}

// openPatch returns nil if none was named and none lies beside the proof's folder.
// What lies beside a zip is another download, and no part of the proof.
func (f ProofFlags) openPatch(dir string) (*os.File, error) {
	if f.patch != "" {
		return os.Open(f.patch)
	} else if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, err
	}
	path := filepath.Join(dir, "..", proofdir.PatchName)
	if info, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New(path + " is not a regular file")
	}
	return os.Open(path)
}

func printProof(a *invoke.Invocation, report *proofdir.Report, err error) error {
	var broken *proofdir.BrokenError
	switch {
	case errors.As(err, &broken):
		invoke.Say("the proof does not verify: %v", broken)
		if a.JSON {
			if err := invoke.PrintJSON(map[string]any{"verified": false, "binding": broken.Binding, "reason": broken.Reason}); err != nil {
				return err
			}
		}
		return invoke.Status(invoke.ExitNegative)
	case errors.Is(err, proofdir.ErrNeedsRun):
		return &statedir.InputError{Msg: err.Error()}
	case err != nil:
		return err
	case a.JSON:
		return invoke.PrintJSON(struct {
			Verified bool `json:"verified"`
			*proofdir.Report
		}{true, report})
	}
	var page strings.Builder
	for i, r := range append([]*proofdir.Report{report}, report.Runs...) {
		if i > 0 {
			page.WriteString("\n")
		}
		writeClaims(&page, r)
	}
	_, err = os.Stdout.WriteString(page.String())
	return err
}

func writeClaims(page *strings.Builder, r *proofdir.Report) {
	title := "Verified: a period, with " + invoke.Count(len(r.Runs), "run")
	if r.Facts != nil {
		title = "Verified: run " + r.Run
	} else if len(r.LeftOut) > 0 {
		title += fmt.Sprintf(" and %d left out", len(r.LeftOut))
	}
	if r.Incomplete {
		title += " (incomplete)"
	} else if r.Facts != nil && r.Open {
		title += " (still open)"
	}
	page.WriteString(invoke.Escape(title) + "\n\nThis proof shows:\n")
	for _, line := range r.Claims {
		page.WriteString("  + " + invoke.Escape(line) + "\n")
	}
	page.WriteString("\nIt does not show:\n")
	for _, line := range r.NonClaims {
		page.WriteString("  - " + invoke.Escape(line) + "\n")
	}
}
