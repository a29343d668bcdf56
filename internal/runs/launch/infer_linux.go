package launch

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/pinned"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/store"
)

const maxPreflightChanges = 10_000

// infer asks the caller's analyzer for the class, and signs its answer.
func (a *selection) infer(asked string) (string, error) {
	if err := a.refuseTypedSecrets(); err != nil {
		return "", err
	}
	a.Analyzed, a.Salt = true, proof.NewSalt()
	analyzer := a.catalog.Analyzers[a.caller.Analyzer]
	job, err := a.analyzerJob(analyzer)
	if err != nil {
		return "", a.failed(err)
	}
	defer job.Program.Close()
	inference := proof.Inference{
		Run: a.ID, Analyzer: a.caller.Analyzer, AnalyzerDigest: job.Program.Digest, CatalogDigest: a.catalog.Digest,
		CommandDigest: store.CommandDigest(a.Salt, a.Command), ExecutableDigest: a.Program.Digest,
	}
	question := catalog.Question{Command: a.Command, ExecutableDigest: a.Program.Digest, Classes: a.caller.Classes, Rules: analyzer.Rules}
	if analyzer.Preflight != 0 {
		inference.Preflight = store.NewRunID()
		if question.Preflight, err = a.preflight(inference.Preflight); err != nil {
			return "", a.failed(fmt.Errorf("the preflight: %w", err))
		}
	}
	if job.Input, err = json.Marshal(question); err != nil {
		return "", err
	}
	job.Input = append(job.Input, '\n')
	switch result, err := supervisor.RunConfined(a.state, job); {
	case err != nil:
		return "", a.failed(err)
	case result.TimedOut:
		return "", a.failed(fmt.Errorf("it took longer than %v", job.Time))
	case result.Code != 0:
		return "", a.failed(fmt.Errorf("it exited with status %d: %.200q", result.Code, strings.TrimSpace(string(result.Stderr))))
	default:
		if inference.Candidates, err = catalog.ParseAnswer(result.Stdout); err != nil {
			return "", err
		}
	}
	inference.InputDigest, inference.Time = proof.Digest(append([]byte(a.Salt+"\x00"), job.Input...)), time.Now()
	signed, err := proof.SignInference(a.state.Store.SigningKey(), inference)
	if err == nil {
		err = a.attach("inference", signed)
	}
	if err != nil {
		return "", err
	}
	return a.catalog.Decide(a.caller, inference.Candidates, asked)
}

// refuseTypedSecrets looks for the secrets of all the caller's classes. It runs
// no command for them, since no class has been chosen.
func (a *selection) refuseTypedSecrets() error {
	for _, name := range a.caller.Classes {
		class, err := a.catalog.Contract(name, statedir.UserHome())
		if err != nil {
			return err
		}
		for _, s := range class.Secrets {
			if s.From.Kind == contract.FromCommand {
				continue
			}
			set, _ := runsecrets.Resolve(&contract.Contract{Secrets: []contract.Secret{s}}, reach.SecretOptions(a.state, class, a.Place))
			if line := strings.Join(a.Command, "\x00"); set.Redactor().String(line) != line {
				return supervisor.ErrTypedSecret
			}
		}
	}
	return nil
}

func (a *selection) failed(err error) error {
	return &catalog.Refusal{Code: catalog.AnalyzerFailed, Msg: "the analyzer " + a.caller.Analyzer + " gave no answer: " + err.Error()}
}

func (a *selection) analyzerJob(analyzer catalog.Analyzer) (job supervisor.Job, err error) {
	job = supervisor.Job{Args: analyzer.Run, Strict: true, Time: analyzer.Time}
	if analyzer.Run == nil {
		self, err := os.Executable()
		if err == nil {
			job.Args = []string{"cordon", "catalog", "analyze"}
			job.Program, err = pinned.Pin(a.state, self, a.Place, nil, false)
		}
		return job, err
	}
	if job.Program, err = pinned.Pin(a.state, analyzer.Run[0], a.Place, nil, true); err == nil && job.Program.Digest != analyzer.Digest {
		err = fmt.Errorf("%s has the digest %s, and the catalog pins %s", job.Program.Path, job.Program.Digest, analyzer.Digest)
		job.Program.Close()
	}
	return job, err
}

// preflight tries the command out, and keeps nothing of it but the record.
func (a *selection) preflight(id string) (seen *catalog.Preflight, err error) {
	c, err := a.catalog.PreflightContract(a.caller, statedir.UserHome())
	if err != nil {
		return nil, err
	}
	// If a crash leaves its changes staged, they wait for a receipt that nobody can sign.
	nobody, _, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	c.Name, c.Files.Hide = "preflight-"+id, append(c.Files.Hide, a.own.Hidden()...)
	c.Verify = []contract.Verifier{{Name: "preflight", Profile: contract.Strict, Key: proof.EncodeKey(nobody)}}
	home, err := projectdir.OpenProject(a.state, a.Place.Workspace, c.Name)
	if err != nil {
		return nil, err
	}
	defer func() {
		err = errors.Join(err, fstree.RemoveTree(home.Path))
		home.Close()
	}()
	run, err := supervisor.Prepare(a.state, supervisor.Request{
		ID: id, Place: a.Place, Contract: c, Command: a.Command, Program: a.Program, Copy: a.Copy, Silent: true,
		Labels: map[string]string{"preflight": a.ID},
	})
	if err != nil {
		return nil, err
	}
	result, err := run.Complete()
	seen = &catalog.Preflight{
		Exit: *result.Run.ExitCode, TimedOut: result.Exit.Exceeded == sandbox.Time, Truncated: result.Omitted > 0,
		Endpoints: []string{}, Changes: []string{},
	}
	for _, refused := range result.Refusals {
		seen.Endpoints = append(seen.Endpoints, refused.Resource)
	}
	slices.Sort(seen.Endpoints)
	seen.Endpoints = slices.Compact(seen.Endpoints)
	if result.Run.State != store.Staged {
		return seen, err
	}
	review, reviewErr := changes.ListChanges(a.state, id, nil)
	for _, change := range review.Changes {
		switch {
		case change.Git:
		case len(seen.Changes) == maxPreflightChanges:
			seen.Truncated = true
		default:
			seen.Changes = append(seen.Changes, change.Path)
		}
	}
	return seen, errors.Join(err, reviewErr, changes.Discard(a.state, id))
}
