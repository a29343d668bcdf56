// Package commands finds the files that must be executable for a list of commands to work.
//
// It reads the root that the caller has. It knows interpreters and a few toolchains' helpers,
// and not the other programs that a command may start.
package commands

import (
	"bytes"
	"debug/elf"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// companions are programs that a command cannot work without, as paths from
// the folder above its bin.
var companions = []struct {
	commands, paths []string
}{
	{[]string{"git"}, []string{"lib/git-core", "libexec/git-core"}},
	{[]string{"go"}, []string{"pkg/tool"}},
	{[]string{"cc", "gcc", "c++", "g++"}, []string{"lib/gcc", "libexec/gcc", "bin/as", "bin/ld"}},
	{[]string{"java", "javac"}, []string{"lib/jspawnhelper"}},
}

// Executables returns the files and folders that must be executable for the
// commands to start: themselves, their interpreters and their companions.
func Executables(commands []string, searchPath string) []string {
	var found []string
	var add func(command string)
	add = func(command string) {
		path, err := LookPath(command, searchPath)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil || slices.Contains(found, path) {
			return
		}
		found = append(found, path)
		for _, interpreter := range interpreters(path) {
			if info, err := os.Stat(interpreter); err != nil || !info.IsDir() || !strings.Contains(interpreter, "/") {
				add(interpreter)
			}
		}
		for _, row := range companions {
			if slices.Contains(row.commands, filepath.Base(command)) {
				for _, companion := range row.paths {
					add(filepath.Join(filepath.Dir(filepath.Dir(path)), companion))
				}
			}
		}
	}
	for _, command := range commands {
		add(command)
	}
	return found
}

// interpreters names what the kernel, and env after it, run to run path.
func interpreters(path string) []string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	head := make([]byte, 256)
	n, _ := file.ReadAt(head, 0)
	if line, ok := bytes.CutPrefix(head[:n], []byte("#!")); ok {
		line, _, _ = bytes.Cut(line, []byte("\n"))
		return scriptInterpreters(strings.Fields(string(line)))
	}
	binary, err := elf.NewFile(file)
	if err != nil {
		return nil
	}
	for _, segment := range binary.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), unix.PathMax))
			return []string{string(bytes.TrimRight(name, "\x00"))}
		}
	}
	return nil
}

func scriptInterpreters(words []string) []string {
	if len(words) == 0 || filepath.Base(words[0]) != "env" {
		return words[:min(1, len(words))]
	}
	for _, word := range words[1:] {
		if !strings.HasPrefix(word, "-") && !strings.Contains(word, "=") {
			return []string{words[0], word}
		}
	}
	return words[:1]
}

// LookPath finds a command as a shell does.
func LookPath(command, searchPath string) (string, error) {
	if strings.Contains(command, "/") {
		return command, nil
	}
	missing := unix.ENOENT
	for _, dir := range filepath.SplitList(searchPath) {
		path := filepath.Join(dir, command)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			if unix.Access(path, unix.X_OK) == nil {
				return path, nil
			}
			missing = unix.EACCES
		}
	}
	return "", missing
}
