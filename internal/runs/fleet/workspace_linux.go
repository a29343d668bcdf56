package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// makeWorkspace fills a new folder: with a clone, or else with the recipe's files.
func (b *Sandbox) makeWorkspace(ctx context.Context, spec guestSpec) error {
	r := b.entry().Recipe
	if err := errors.Join(fstree.RemoveTree(spec.workspace), os.MkdirAll(spec.workspace, 0o755)); err != nil {
		return err
	} else if r.Git.URL != "" {
		return b.clone(ctx, spec)
	}
	for path, text := range r.Files { // they are local, and nothing here is a link
		path = filepath.Join(spec.workspace, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			return fmt.Errorf("write the recipe's files: %w", err)
		}
	}
	return nil
}

// clone runs git in a sandbox of its own, which alone writes to the folder directly.
// The variables of an agent's recipe could choose what runs there, so it has none of them.
func (b *Sandbox) clone(ctx context.Context, spec guestSpec) error {
	r := b.entry().Recipe
	c := *spec.contract
	c.Files.Reveal = []string{"**"} // all that is there is its own work
	c.Files.Workspace, c.Files.Protect, c.Commands, c.Verify, c.Promote = contract.Live, nil, nil, nil, nil
	if spec.run != "" {
		served, _ := b.all.gateway.Contract()
		c.Env, c.Files.Seed = contract.Env{Set: served.Env.Set}, nil
	}
	spec.contract, spec.purpose = &c, clonePurpose
	w, err := startGuest(b.all.state, spec)
	if err != nil {
		return err
	}
	quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	script := "export GIT_TERMINAL_PROMPT=0 LC_ALL=C; git clone -q"
	if setting := gitLogin(&c, r.Git.URL); setting != "" {
		script += " -c " + quote(setting)
	}
	script += " -- " + quote(r.Git.URL) + " ."
	if revision := r.Git.Revision; revision != "" {
		script += " && git -c advice.detachedHead=false checkout -q " + quote(revision) + " --"
	}
	o := w.execute(ctx, guest.Call{Tool: "shell", Command: script, Timeout: guest.MaxTimeout.Seconds()})
	w.stop("the clone is done")
	if o.Layer != "" {
		if regexp.MustCompile(`Authentication failed|could not read (Username|Password)|returned error: 40[13]`).MatchString(o.Output) && o.Layer == InCommand {
			o.Output, o.Layer = cause(o), InCredential
		}
		err := errors.New("clone the repository: " + cause(o))
		if o.Layer == InPolicy || o.Layer == InCredential {
			return layerError{o.Layer, err}
		}
		return err
	}
	if git, err := workspace.FindGit(spec.workspace); err != nil || len(git.Dirs)+len(git.Alternates) > 0 {
		return errors.Join(errors.New("the clone leads outside its folder"), err)
	}
	return nil
}

// gitLogin returns a setting that has git log in with the placeholder of the first secret
// that is bound to a repository's host. It stays in the clone, and names only the variable.
func gitLogin(c *contract.Contract, address string) string {
	u, err := url.Parse(address)
	var host contract.Host
	if err != nil || host.UnmarshalText([]byte(u.Hostname())) != nil {
		return ""
	}
	port, _ := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	for _, s := range c.Secrets {
		if s.Binds(host, uint16(port)) {
			return fmt.Sprintf(`credential.%s://%s.helper=!f() { echo username=x-access-token; echo "password=$%s"; }; f`, u.Scheme, u.Host, s.Name)
		}
	}
	return ""
}
