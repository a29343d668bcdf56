package secret

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// commandTimeout leaves a person time to unlock a password manager.
const commandTimeout = time.Minute

// searchPaths are the variables by which programs find code to run.
const searchPaths = "PATH LD_LIBRARY_PATH LD_PRELOAD BASH_ENV ENV PYTHONPATH PYTHONHOME NODE_PATH PERL5LIB RUBYLIB GEM_PATH CLASSPATH"

// runCommand returns a command's standard output. Its standard error may hold
// the value too, and is dropped.
func (o Options) runCommand(ctx context.Context, from contract.SecretSource, first bool) ([]byte, error) {
	dir := from.Dir
	if dir == "" || o.CanWrite(dir) {
		dir = string(filepath.Separator)
	}
	clean := o
	clean.Env = o.commandEnv()
	if word := clean.writableWord(from, dir, first); word != "" {
		return nil, &Error{
			Msg:  fmt.Sprintf("it runs on the host, and %.80q is in a place that a run can write", word),
			Hint: "keep what the command uses outside the workspace and files.write",
		}
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	out := &boundedOutput{overflow: cancel}
	cmd := exec.CommandContext(ctx, shell, "-c", from.Value)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.WaitDelay = dir, clean.Env, out, time.Second
	detach(cmd)
	switch err := cmd.Run(); {
	case len(out.data) > maxRaw:
		return nil, errTooLong
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // it left an agent running
		return out.data, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("the command did not finish: %w", ctx.Err())
	default:
		return nil, &Error{Msg: "the command failed: " + err.Error(), Hint: "run it yourself to see why; Cordon shows none of its output"}
	}
}

type boundedOutput struct {
	data     []byte
	overflow func()
}

func (b *boundedOutput) Write(p []byte) (int, error) {
	b.data = append(b.data, p...)
	if len(b.data) > maxRaw {
		b.overflow()
		return 0, errTooLong
	}
	return len(p), nil
}

func (o Options) commandEnv() []string {
	env := []string{"PATH=/usr/local/bin:/usr/bin:/bin"} // the last of a name counts
	for _, entry := range o.Env {
		name, list, _ := strings.Cut(entry, "=")
		if slices.Contains(strings.Fields(searchPaths), name) {
			kept := slices.DeleteFunc(filepath.SplitList(list), func(path string) bool { return !filepath.IsAbs(path) || o.CanWrite(path) })
			if len(kept) > 0 {
				env = append(env, name+"="+strings.Join(kept, string(filepath.ListSeparator)))
			}
		} else if name != "PWD" && name != "OLDPWD" {
			env = append(env, entry)
		}
	}
	return env
}

// writableWord returns a word of a command that leads where a workload can
// write. It guards against a mistake; a script that the command starts can
// still go there.
func (o Options) writableWord(from contract.SecretSource, dir string, first bool) string {
	for _, word := range words(from.Value) {
		path := os.Expand(word, o.getenv)
		if rest, ok := strings.CutPrefix(path, "~/"); ok {
			path = o.Home + "/" + rest
		}
		if filepath.IsAbs(path) {
			if o.CanWrite(path) {
				return word
			}
		} else if o.CanWrite(dir+"/"+path) || o.CanWrite(o.onPath(path)) || first && o.meantFrom(from.Dir, path) {
			return word
		}
	}
	return ""
}

// meantFrom reports whether a relative word names something writable beside the
// contract. Most words, as in "gh auth token", name no file at all.
func (o Options) meantFrom(dir, word string) bool {
	if dir == "" {
		return false
	}
	info, err := os.Stat(dir + "/" + word)
	isPath := strings.HasPrefix(word, "./") || strings.HasPrefix(word, "../") || err == nil && (!info.IsDir() || strings.Contains(word, "/"))
	return isPath && o.CanWrite(dir+"/"+word)
}

func (o Options) onPath(name string) string {
	for _, dir := range filepath.SplitList(o.getenv("PATH")) {
		if _, err := os.Lstat(dir + "/" + name); err == nil {
			return dir + "/" + name
		}
	}
	return ""
}

// words splits a command line twice, with its quotes and without, since a
// quoted word may be a path with a space or a command for another shell.
func words(line string) []string {
	const separators = " \t\n;&|<>()`="
	var all []string
	var word []byte
	var quote byte
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\' && quote != '\'' && i+1 < len(line):
			i++
			word = append(word, line[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && strings.IndexByte(separators, c) >= 0:
			all, word = append(all, string(word)), nil
		default:
			word = append(word, c)
		}
	}
	all = append(all, string(word))
	all = append(all, strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(separators+`"'`, r) })...)
	return slices.DeleteFunc(all, func(word string) bool { return word == "" })
}

// CanWrite reports whether a workload could change what is at an absolute path,
// or a link on the way there.
func (o Options) CanWrite(path string) bool {
	if path == "" {
		return false
	}
	places := route(path)
	for _, dir := range o.Writable {
		to := route(dir)
		for _, place := range places {
			if relative, err := filepath.Rel(to[len(to)-1], place); err == nil && filepath.IsLocal(relative) {
				return true
			}
		}
	}
	return false
}

// route returns each link that a path passes, and last where it ends.
func route(path string) (places []string) {
	const maxLinks = 40
	at, rest := "", filepath.ToSlash(path)
	for rest != "" {
		if volume := filepath.VolumeName(rest); at == "" {
			at, rest = volume+string(filepath.Separator), rest[len(volume):]
		}
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(at, name)
		target, err := os.Readlink(next)
		if err != nil || len(places) == maxLinks {
			at = next
			continue
		}
		places, rest = append(places, next), filepath.ToSlash(target)+"/"+rest
		if filepath.IsAbs(target) {
			at = ""
		}
	}
	return append(places, at)
}
