package resign

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// A git runs the user's git on one repository, with no hooks.
type git struct {
	dir, gitDir string
	env         []string
	settings    []string // as key=value
}

// elsewhere are the variables that would point git at another repository.
var elsewhere = []string{"GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE", "GIT_INDEX_FILE"}

func (g git) run(input string, args ...string) (string, error) {
	all := []string{"--git-dir", g.gitDir, "--no-replace-objects"}
	for _, setting := range append(slices.Clone(g.settings), "core.hooksPath=/dev/null") {
		all = append(all, "-c", setting)
	}
	var complaint bytes.Buffer
	cmd := exec.Command("git", append(all, args...)...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = g.dir, strings.NewReader(input), &complaint
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(elsewhere, name)
	}), g.env...)
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %s", args[0], cmp.Or(strings.Join(strings.Fields(complaint.String()), " "), err.Error()))
	}
	return string(out), nil
}

func (g git) line(input string, args ...string) (string, error) {
	out, err := g.run(input, args...)
	return strings.TrimSpace(out), err
}

func (g git) read(kind, id string) (*gitdata.Signable, error) {
	content, err := g.run("", "cat-file", kind, id)
	return gitdata.ParseSignable(kind, content), err
}

// as has git write an identity, "Name <email> seconds zone", as that of the AUTHOR or the COMMITTER.
func (g git) as(role, identity string) git {
	name, email, date := splitIdentity(identity)
	g.env = append(slices.Clone(g.env), "GIT_"+role+"_NAME="+name, "GIT_"+role+"_EMAIL="+email, "GIT_"+role+"_DATE=@"+date)
	return g
}

func splitIdentity(identity string) (name, email, date string) {
	name, rest, _ := strings.Cut(identity, "<")
	email, date, _ = strings.Cut(rest, ">")
	return strings.TrimSpace(name), email, strings.TrimSpace(date)
}

// sign makes an object again with a signature and these links, and moves no ref.
func (g git) sign(o *gitdata.Signable, links []string) (string, error) {
	sign := g.as("COMMITTER", o.Maker()).signTag
	if o.Kind == "commit" {
		sign = g.as("COMMITTER", o.Maker()).as("AUTHOR", o.Header("author")).signCommit
	}
	id, err := sign(o, links)
	if err != nil {
		return "", err
	}
	twin, err := g.read(o.Kind, id)
	if err == nil && (!twin.Signed || twin.Essence(twin.Links) != o.Essence(links)) {
		err = fmt.Errorf("git would change more of that %s than its signature", o.Kind)
	}
	return id, err
}

func (g git) signCommit(o *gitdata.Signable, parents []string) (string, error) {
	g.settings = []string{"i18n.commitEncoding=" + cmp.Or(o.Header("encoding"), "UTF-8")}
	args := []string{"commit-tree", "-S", o.Header("tree")}
	for _, parent := range parents {
		args = append(args, "-p", parent)
	}
	return g.line(o.Message, args...)
}

// signTag works in a scratch repository that shares the objects, since git signs a tag only as it writes its ref.
func (g git) signTag(o *gitdata.Signable, target []string) (string, error) {
	about, err := g.line("", "rev-parse", "--show-object-format", "--git-path", "objects")
	if err != nil {
		return "", err
	}
	format, objects, _ := strings.Cut(about, "\n")
	settings, _ := g.run("", "config", "-z", "--get-regexp", `^(gpg\.|user\.signingkey$)`) // it fails if there are none
	g.gitDir, err = os.MkdirTemp("", "cordon-sign-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(g.gitDir)
	if _, err := g.run("", "init", "-q", "--bare", "--template=", "--object-format="+format); err != nil {
		return "", err
	}
	g.env = append(g.env, "GIT_OBJECT_DIRECTORY="+objects)
	for setting := range strings.FieldsFuncSeq(settings, func(r rune) bool { return r == 0 }) {
		g.settings = append(g.settings, strings.Replace(setting, "\n", "=", 1))
	}
	message := o.Message
	if message != "" && !strings.HasSuffix(message, "\n") {
		message += "\n"
	}
	if _, err := g.run(message, "tag", "--sign", "--cleanup=verbatim", "-F", "-", "--", o.Header("tag"), target[0]); err != nil {
		return "", err
	}
	return g.line("", "rev-parse", "--verify", "refs/tags/"+o.Header("tag"))
}
