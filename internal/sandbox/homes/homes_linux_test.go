package homes

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, "home", name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700)); err != nil {
		t.Fatal(err)
	}
}

func read(h *Home, name string) string {
	text, _ := os.ReadFile(filepath.Join(h.Dir, "home", name))
	return string(text)
}

func open(t *testing.T, project, key string) *Home {
	t.Helper()
	time.Sleep(15 * time.Millisecond) // past the tick of the clock that stamps files
	h, err := Open(project, key)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func TestOnlyHistoryFollows(t *testing.T) {
	project := t.TempDir() // as an earlier release left it: a home and nothing else
	data := []string{".bash_history", ".claude/projects/-app/1.jsonl", ".codex/sessions/2026/01/02/rollout-1.jsonl",
		".gemini/tmp/app/chats/session-1.json", ".local/share/opencode/storage/message/s/1.json", database, database + "-wal"}
	obeyed := []string{".bash_profile", ".claude/settings.json", ".claude/projects/-app/memory/MEMORY.md", ".claude/shell-snapshots/s.sh",
		".codex/config.toml", ".gemini/tmp/bin/rg", ".local/share/opencode/bin/gopls", ".local/bin/git"}
	for _, name := range slices.Concat(data, obeyed) {
		write(t, project, name, "old")
	}
	write(t, project, "../outside", "private")
	if err := errors.Join(os.Symlink("../outside", project+"/home/.zsh_history"), unix.Mkfifo(project+"/home/.histfile", 0o600)); err != nil {
		t.Fatal(err)
	}
	wide := open(t, project, "wide")
	for _, name := range slices.Concat(data, obeyed, []string{".zsh_history"}) {
		if got := read(wide, name); (got != "") != slices.Contains(data, name) {
			t.Errorf("%s: %q", name, got)
		}
	}
	if left := wide.LeftBehind(); wide.Previous != project+"/home" || !slices.Contains(left, ".bash_profile") || slices.Contains(left, ".bash_history") {
		t.Errorf("left %q in %s", left, wide.Previous)
	}
	write(t, wide.Dir, ".bash_history", "old\nnew\n")
	write(t, wide.Dir, database, "new")

	narrow := open(t, project, "")
	if read(narrow, ".bash_history") != "old\nnew\n" || read(narrow, ".bash_profile") != "old" || read(narrow, database) != "old" || narrow.Previous != "" {
		t.Error("beside a living run, files should follow and its database should not")
	}
	narrow.Close()
	wide.Close()
	narrow = open(t, project, "")
	defer narrow.Close()
	if read(narrow, database) != "new" {
		t.Error("the database did not follow once it was at rest")
	}
}

func TestOverlappingRunsLoseNoHistory(t *testing.T) {
	const lines, plan = ".claude/history.jsonl", ".claude/plans/a.md"
	project := t.TempDir()
	write(t, project, lines, "0\n")
	one, two := open(t, project, ""), open(t, project, "wide")
	for text, h := range map[string]*Home{"1": one, "2": two} {
		write(t, h.Dir, lines, "0\n"+text+"\n")
		write(t, h.Dir, plan, text)
		write(t, h.Dir, database, text)
		time.Sleep(15 * time.Millisecond)
		h.Close()
	}
	for _, key := range []string{"", "wide", "", "third", "wide"} {
		h := open(t, project, key)
		if got := read(h, lines); got != "0\n1\n2\n" && got != "0\n2\n1\n" {
			t.Errorf("home %q has %q", key, got)
		}
		h.Close()
	}
	for _, name := range []string{plan, database} {
		older, _ := filepath.Glob(filepath.Join(project, "home", olderFolder, "*", name))
		if len(older) != 1 {
			t.Fatalf("set aside: %q", older)
		}
		if text, _ := os.ReadFile(older[0]); string(text)+read(one, name) != "12" && string(text)+read(one, name) != "21" {
			t.Errorf("%s: %q and %q", name, text, read(one, name))
		}
	}
}

func TestEntriesAreMergedWhole(t *testing.T) {
	for _, c := range [][3]string{
		{"#1\nls\n", "#2\nls\n", "#1\nls\n#2\nls\n"},
		{"a\\\nb\n", "a\\\nc\n", "a\\\nb\na\\\nc\n"},
		{"- cmd: a\n  when: 1\n", "- cmd: a\n  when: 2\n", "- cmd: a\n  when: 1\n- cmd: a\n  when: 2\n"},
		{"a\nb\nc", "b\nd\nb\n", "a\nb\nc\nd\nb\n"},
	} {
		if got := mergeEntries(c[0], c[1]); got != c[2] || mergeEntries(got, c[1]) != got {
			t.Errorf("%q and %q give %q", c[0], c[1], got)
		}
	}
}
