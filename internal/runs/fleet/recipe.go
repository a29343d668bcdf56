package fleet

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// maxRecipeFiles bounds the files of one recipe.
const maxRecipeFiles = 1000

// A Recipe says what a sandbox is made from. The zero value is the served contract and workspace.
type Recipe struct {
	Template string            `json:"template,omitempty"` // a contract that is served by name
	Contract string            `json:"contract,omitempty"` // as text
	Folder   string            `json:"folder,omitempty"`
	Git      Repository        `json:"git,omitzero"`
	Files    map[string]string `json:"files,omitempty"`    // text by path
	Continue string            `json:"continue,omitempty"` // an earlier sandbox's run, whose changes to start from
	Lease    time.Duration     `json:"lease,omitempty"`
	// Bare gives it no workspace of the host's, but /home/user and /workspace of its own.
	Bare bool `json:"bare,omitempty"`
	// Implied says that nobody asked for it by name. It has no lease but its run's.
	Implied bool `json:"implied,omitempty"`
	// Key names a token whose holder is given access to it. See Sandboxes.Keys.
	Key string `json:"-"`
	Settings
}

// BaseTemplate names the served contract.
const BaseTemplate = "base"

// A Repository is cloned through the gate.
type Repository struct {
	URL      string `json:"url"`
	Revision string `json:"revision,omitempty"`
}

func (r Recipe) hasResources() bool { return r.Git.URL != "" || len(r.Files) > 0 }

func refusalIn(err error, otherwise policy.Code) *gate.Refusal {
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok {
		return refusal
	} else if refusal, ok := errors.AsType[*catalog.Refusal](err); ok {
		return gate.Refuse(policy.PolicyDenied, refusal.Error(), refusal.Hint())
	}
	return gate.Refuse(otherwise, err.Error(), "")
}

func badRecipe(format string, args ...any) error {
	return gate.Refuse(policy.InvalidRequest, fmt.Sprintf(format, args...), "")
}

func (r Recipe) check() error {
	if err := r.Settings.check(); err != nil {
		return err
	}
	switch {
	case !r.Implied && checkLease(r.Lease) != nil:
		return checkLease(r.Lease)
	case r.Folder != "" && r.Git != Repository{}:
		return badRecipe("a recipe takes a folder or a git repository, not both")
	case r.Continue != "" && (r.Folder != "" || r.Git != Repository{} || len(r.Files) > 0):
		return badRecipe("a recipe that continues a run takes no resources")
	case len(r.Files) > maxRecipeFiles:
		return badRecipe("a recipe takes at most %d files", maxRecipeFiles)
	}
	for _, path := range slices.Sorted(maps.Keys(r.Files)) {
		if !filepath.IsLocal(path) || strings.ContainsRune(path, 0) || slices.Contains(strings.Split(strings.ToLower(path), "/"), ".git") {
			return badRecipe("the file %.200q must lie in the workspace, and not in .git", path)
		}
	}
	if r.Git == (Repository{}) {
		return nil
	}
	if u, err := url.Parse(r.Git.URL); err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return badRecipe("git.url must be an https or http URL with no login or query; the contract's secrets supply the credential")
	} else if !regexp.MustCompile(`^(\w[\w./+@-]{0,254})?$`).MatchString(r.Git.Revision) {
		return badRecipe("git.revision must be a branch, a tag or a commit")
	}
	return nil
}

// settleTerms fixes what a new sandbox may do, where and until when. Nobody else has it yet.
func (b *Sandbox) settleTerms(by Caller) (err error) {
	e := &b.stored
	if err := e.Recipe.check(); err != nil {
		return err
	} else if b.terms, err = b.resolve(by); err != nil {
		return refusalIn(err, policy.InvalidRequest)
	} else if len(b.contract.SandboxTools) == 0 {
		return gate.Refuse(policy.PolicyDenied, "the contract has no sandbox_tools", "list them in it, such as sandbox_tools: [shell]")
	} else if e.Recipe.Bare && !slices.Contains(b.contract.SandboxTools, "shell") {
		return gate.Refuse(policy.PolicyDenied, "the contract's sandbox_tools lacks shell", "add it")
	}
	if !e.Recipe.Implied {
		if e.Expires, err = b.all.leaseEnd(e, e.Recipe.Lease); err != nil {
			return refusalIn(err, policy.Unavailable)
		}
	}
	if err := b.findWorkspace(by); err != nil {
		return err
	} else if err := b.checkContinues(b.terms, e.From); err != nil {
		return err
	} else if err := e.Recipe.Network.fits(b.contract); err != nil {
		return err
	}
	return e.fits(b.contract)
}

// fits holds a recipe's resources against a contract.
func (e *entry) fits(c *contract.Contract) error {
	r, own := e.Recipe, e.Workspace != ""
	writes := slices.Contains(c.SandboxTools, "write_file") || slices.Contains(c.SandboxTools, "shell")
	switch {
	case own && c.Files.Workspace == contract.Live:
		return badRecipe("a workspace made from git or files cannot be live, as nothing would keep its changes")
	case r.Continue != "" && c.Files.Workspace != contract.Staged:
		return badRecipe("continue needs a staged workspace, and the contract makes it %s", c.Files.Workspace)
	case e.Owner == "":
	case own && c.Promote != nil: // it would choose the protected files by which its result is judged
		return gate.Refuse(policy.PolicyDenied, "the contract has promote, so only an operator's recipe can make a workspace", "leave git and files out")
	case len(r.Files) > 0 && (r.Folder != "" || r.Git.URL != "") && !writes:
		return gate.Refuse(policy.PolicyDenied, "files beside a folder or a clone are changes, and sandbox_tools has neither write_file nor shell", "")
	}
	return nil
}

func (b *Sandbox) findWorkspace(by Caller) (err error) {
	e, r, served := &b.stored, b.stored.Recipe, b.all.workspace
	switch {
	case r.Bare:
	case r.Continue != "":
		return b.findEarlier(by)
	case r.Folder != "":
		if !filepath.IsAbs(r.Folder) {
			r.Folder = filepath.Join(served, r.Folder)
		}
		if e.Owner != "" && filepath.Clean(r.Folder) != served { // one below it would move the contract's globs
			return gate.Refuse(policy.PolicyDenied, "only an operator's recipe can name a folder other than the served workspace", "leave folder out")
		} else if e.Folder, err = statedir.RealPath(r.Folder); err != nil {
			return badRecipe("folder: %v", err)
		}
	case r.hasResources():
		e.Workspace = b.id
	default:
		e.Folder = served
	}
	return nil
}

// findEarlier gives a new sandbox the workspace of the run that it continues.
func (b *Sandbox) findEarlier(by Caller) error {
	s, e := b.all.state, &b.stored
	earlier, err := s.Store.Run(e.Recipe.Continue)
	if err != nil || earlier.Labels[sandboxLabel] == "" || by.isAgent() && earlier.Parent != e.Parent && !slices.Contains(by.owners(), earlier.Labels[ownerLabel]) {
		return gate.Refuse(policy.NotFound, "continue names no run of a sandbox of yours", "")
	}
	_, missing := os.Stat(earlier.Workspace)
	switch {
	case earlier.Labels[sandboxLabel] == barePurpose:
		return gate.Refuse(policy.Conflict, "that run's sandbox has no workspace", "fork the sandbox")
	case !s.Store.Owns(earlier):
		return gate.Refuse(policy.Conflict, "that run's changes are on "+earlier.Host+", where no gateway runs", "")
	case missing != nil:
		return gate.Refuse(policy.Conflict, "that run left no changes, and its workspace is gone", "provision from its recipe again")
	case earlier.State == store.Continued:
		return gate.Refuse(policy.Conflict, "a later run has taken over that run's changes", "continue the last of its sandbox's runs")
	case filepath.Dir(earlier.Workspace) == s.RecipeWorkspaces():
		e.Workspace = filepath.Base(earlier.Workspace)
	default:
		e.Folder = earlier.Workspace
	}
	e.From = earlier.ID
	return nil
}
