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
)

// maxRecipeFiles bounds the files of one recipe.
const maxRecipeFiles = 1000

// A Recipe says what a sandbox is made from. The zero value is the served contract and workspace.
type Recipe struct {
	Contract string // as text
	Folder   string
	Git      Repository
	Files    map[string]string // text by path
	Continue string            // an earlier sandbox's run, whose changes to start from
	Lease    time.Duration

	implied bool // nobody asked for it by name, and it has no lease but its run's
}

// A Repository is cloned through the gate.
type Repository struct{ URL, Revision string }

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
	switch {
	case !r.implied && (r.Lease <= 0 || r.Lease > MaxSandboxLease):
		return badRecipe("ttl must be over zero, and at most %s", MaxSandboxLease)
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

// settleTerms fixes what a sandbox may do, where, for whom and until when.
func (b *Sandbox) settleTerms(by Caller) (err error) {
	s, r := b.all.state, b.recipe
	if err := r.check(); err != nil {
		return err
	} else if b.terms, err = b.resolve(by); err != nil {
		return refusalIn(err, policy.InvalidRequest)
	} else if len(b.contract.SandboxTools) == 0 {
		return gate.Refuse(policy.PolicyDenied, "the contract has no sandbox_tools", "list them in it, such as sandbox_tools: [shell]")
	}
	if !r.implied {
		b.expires = b.opened.Add(r.Lease)
	}
	if by.isAgent() {
		parent, err := s.Store.Run(by.session.Run)
		if err != nil {
			return refusalIn(err, policy.Unavailable)
		} else if !parent.Expires.IsZero() && parent.Expires.Before(b.expires) {
			b.expires = parent.Expires
		}
		b.owner, b.actor = by.session.Run, by.session.Actor
	}
	if err := b.findWorkspace(); err != nil {
		return err
	} else if err := b.checkContinues(b.terms, b.latest); err != nil {
		return err
	}
	return b.fits(b.contract)
}

// fits holds a recipe's resources against a contract.
func (b *Sandbox) fits(c *contract.Contract) error {
	r, own := b.recipe, filepath.Dir(b.workspace) == b.all.state.RecipeWorkspaces()
	writes := slices.Contains(c.SandboxTools, "write_file") || slices.Contains(c.SandboxTools, "shell")
	switch {
	case own && c.Files.Workspace == contract.Live:
		return badRecipe("a workspace made from git or files cannot be live, as nothing would keep its changes")
	case r.Continue != "" && c.Files.Workspace != contract.Staged:
		return badRecipe("continue needs a staged workspace, and the contract makes it %s", c.Files.Workspace)
	case b.owner == "":
	case own && c.Promote != nil: // it would choose the protected files by which its result is judged
		return gate.Refuse(policy.PolicyDenied, "the contract has promote, so only an operator's recipe can make a workspace", "leave git and files out")
	case len(r.Files) > 0 && (r.Folder != "" || r.Git.URL != "") && !writes:
		return gate.Refuse(policy.PolicyDenied, "files beside a folder or a clone are changes, and sandbox_tools has neither write_file nor shell", "")
	}
	return nil
}

func (b *Sandbox) findWorkspace() (err error) {
	s, r := b.all.state, b.recipe
	b.workspace = b.all.workspace
	switch {
	case r.Continue != "":
		earlier, err := s.Store.Run(r.Continue)
		if err != nil || earlier.Labels[sandboxLabel] == "" || b.owner != "" && earlier.Parent != b.owner {
			return gate.Refuse(policy.NotFound, "continue names no run of a sandbox of yours", "")
		}
		if _, err := os.Stat(earlier.Workspace); err != nil {
			return gate.Refuse(policy.Conflict, "that run left no changes, and its workspace is gone", "provision from its recipe again")
		}
		b.workspace, b.latest, b.ready = earlier.Workspace, earlier.ID, true
	case r.Folder != "":
		if !filepath.IsAbs(r.Folder) {
			r.Folder = filepath.Join(b.workspace, r.Folder)
		}
		if b.owner != "" && filepath.Clean(r.Folder) != b.workspace { // one below it would move the contract's globs
			return gate.Refuse(policy.PolicyDenied, "only an operator's recipe can name a folder other than the served workspace", "leave folder out")
		} else if b.workspace, err = statedir.RealPath(r.Folder); err != nil {
			return badRecipe("folder: %v", err)
		}
	case r.Git.URL != "" || len(r.Files) > 0:
		b.workspace = filepath.Join(s.RecipeWorkspaces(), b.id)
	}
	return nil
}
