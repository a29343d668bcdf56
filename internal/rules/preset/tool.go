package preset

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/base/textenc"
)

const (
	askTimeout = 10 * time.Second
	maxRead    = 16 << 20 // bytes of a settings or lock file
)

// outside reports whether an absolute path neither lies in the workspace nor leads into it.
func (h Host) outside(path string) bool {
	for dir := path; ; dir = filepath.Dir(dir) {
		real, err := filepath.EvalSymlinks(dir)
		if rel, relErr := filepath.Rel(h.Workspace, real); err != nil || relErr == nil && filepath.IsLocal(rel) {
			return false
		}
		if dir == filepath.Dir(dir) {
			return filepath.IsAbs(path)
		}
	}
}

// path is PATH without the folders that the project controls.
func (h Host) path() []string {
	return slices.DeleteFunc(filepath.SplitList(h.get("PATH")), func(dir string) bool { return !h.outside(dir) })
}

// find returns where a program is installed, or "".
func (h Host) find(name string) string {
	for _, dir := range h.path() {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && h.outside(path) {
			return path
		}
	}
	return ""
}

// ask returns what a program prints, or "" if it is missing, fails or hangs.
// It runs in the root folder, where no project's settings are above it.
func (h Host) ask(name string, args ...string) string {
	path := h.find(name)
	if path == "" {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.WaitDelay = string(filepath.Separator), time.Second
	cmd.Env = slices.Concat(h.Env, []string{
		"PATH=" + strings.Join(h.path(), string(filepath.ListSeparator)), // a script finds its interpreter by it
		"PWD=" + cmd.Dir,
		"PYTHONPATH=", "NODE_OPTIONS=", "NODE_PATH=", // they could load the project's code
		"GOTOOLCHAIN=local", "npm_config_update_notifier=false", // or it might download
		"COLUMNS=1000", // or help is wrapped in the middle of a URL
	})
	out, err := cmd.Output()
	if err != nil {
		return ""
	}
	return string(out)
}

// read returns the start of a regular file, or "".
func read(path string) string {
	text, _ := textenc.Text(hostfs.Head(path, maxRead)) // what is no text says nothing
	return text
}
