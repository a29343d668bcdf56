package adapter

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// A Subject is an adapter's command, and what its sandbox is shown.
type Subject struct {
	self, name, digest string
	command, read      []string
}

// Command returns the adapter that words start. It may also read the paths in read, none of which may hold state, Cordon's own folder.
func Command(words, read []string, state string) (s Subject, err error) {
	if s.self, err = os.Executable(); err != nil {
		return s, err
	}
	program, err := exec.LookPath(words[0])
	if err != nil {
		return s, &statedir.InputError{Msg: "the adapter cannot be started: " + err.Error()}
	}
	var bound strings.Builder
	for i, word := range words {
		fmt.Fprintf(&bound, "%q\n", word)
		file := word
		if i == 0 {
			file = program
		}
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && !isSubcommand(words, i) {
			text, err := os.ReadFile(file)
			if err == nil && (i > 0 || strings.Contains(word, "/")) {
				word, err = realPath(word, i > 0) // the contract lies elsewhere
			}
			if err != nil {
				return s, &statedir.InputError{Msg: "read the adapter: " + err.Error()}
			}
			bound.WriteString(proof.Digest(text) + "\n")
		}
		s.command = append(s.command, word)
	}
	for _, path := range read {
		if path, err = realPath(path, true); err != nil {
			return s, &statedir.InputError{Msg: "--read: " + err.Error()}
		} else if promote.Reaches(state, path) || promote.Reaches(path, state) {
			return s, &statedir.InputError{Msg: "--read " + path + " would show Cordon's state to the adapter"}
		}
		s.read = append(s.read, path)
	}
	s.name, s.digest = strings.Join(words, " "), proof.Digest([]byte(bound.String()))
	return s, nil
}

// isSubcommand reports whether a word names one of Cordon's own adapters, whatever files there are.
func isSubcommand(words []string, i int) bool {
	return (i == 1 || i == 2) && filepath.Base(words[0]) == "cordon" && words[1] == "adapter"
}

// Module returns the adapter of an AgentCert module. For its imports, it is also shown its folder and
// each node_modules above that, unless one holds the home, the temporary folder or state.
func Module(file string, read []string, state string) (Subject, error) {
	real, err := realPath(file, true)
	if info, statErr := os.Stat(real); err != nil || statErr != nil || !info.Mode().IsRegular() || filepath.Ext(file) != ".mjs" {
		return Subject{}, &statedir.InputError{Msg: file + " is not an .mjs file", Hint: "write one with: cordon adapter init; for another program, put -- before its command"}
	}
	folders := []string{filepath.Dir(real)}
	for dir := filepath.Dir(real); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		folders = append(folders, filepath.Join(dir, "node_modules"))
	}
	home, _ := os.UserHomeDir()
	folders = slices.DeleteFunc(folders, func(dir string) bool {
		_, err := os.Stat(dir)
		return err != nil || slices.ContainsFunc([]string{home, os.TempDir(), state}, func(path string) bool { return promote.Reaches(path, dir) })
	})
	s, err := Command([]string{"node", file}, slices.Concat(read, folders), state)
	s.name, s.command = filepath.Base(file), []string{s.self, "adapter", "node", real}
	return s, err
}

// realPath leaves a program's own link alone, as its name or place may decide what it does.
func realPath(path string, follow bool) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil || !follow {
		return path, err
	}
	return filepath.EvalSymlinks(path)
}
