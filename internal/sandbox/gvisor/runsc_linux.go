package gvisor

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// Install says how to get runsc.
const Install = "as root: apt-get install runsc, or put a release from https://gvisor.dev/docs/user_guide/install/ in /usr/local/bin"

// places are where runsc is looked for. PATH is not among them, as it often has a project's own folders.
var places = []string{"/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/run/current-system/sw/bin"}

// The releases that matter, by their dates.
const (
	oldest       = "20221219"
	withDirectFS = "20230501"
)

// A Runsc is gVisor's program, as it is installed.
type Runsc struct {
	Path, Version string
	Sidecars      string // the folder of the programs that newer releases come with, if there is one
}

// sidecars is where runsc looks for those, beside itself.
const sidecars = "gvisor-bin"

// found spares a gateway asking for the version at each start.
var found struct {
	sync.Mutex
	Runsc
	file unix.Stat_t
}

// Find returns the runsc that a sandbox would use, or a *sandbox.HostError.
func Find() (Runsc, error) {
	path, err := locate(places)
	var file unix.Stat_t
	if err == nil {
		err = unix.Stat(path, &file)
	}
	if err != nil {
		return Runsc{}, unusable(err)
	}
	found.Lock()
	defer found.Unlock()
	if found.Path != path || found.file.Ino != file.Ino || found.file.Ctim != file.Ctim {
		runsc, err := examine(path)
		if err != nil {
			return Runsc{}, unusable(fmt.Errorf("%s: %w", path, err))
		}
		found.Runsc, found.file = runsc, file
	}
	return found.Runsc, nil
}

func unusable(err error) error {
	return &sandbox.HostError{Cause: "isolation: gvisor needs runsc", Fix: Install, Err: err}
}

func locate(dirs []string) (string, error) {
	for _, dir := range dirs {
		path, err := filepath.EvalSymlinks(dir + "/runsc")
		if err != nil {
			continue
		}
		return path, errors.Join(checkFixed(dir), checkFixed(path))
	}
	return "", errors.New("it is not installed")
}

// checkFixed refuses a path that anyone but its owner, or this user, could change: a run may have done so.
func checkFixed(path string) error {
	for ; path != "/"; path = filepath.Dir(path) {
		var info unix.Stat_t
		if err := unix.Stat(path, &info); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		me := uint32(os.Geteuid())
		byUser := me != 0 && (info.Uid == me || unix.Access(path, unix.W_OK) == nil)
		if byUser || me == 0 && info.Uid != 0 || info.Mode&unix.S_IWOTH != 0 {
			return fmt.Errorf("%s can be changed without being root", path)
		}
	}
	return nil
}

func examine(path string) (r Runsc, err error) {
	r.Path, err = path, checkStatic(path)
	dir, _ := filepath.EvalSymlinks(filepath.Join(filepath.Dir(path), sidecars))
	programs, _ := os.ReadDir(dir)
	for _, program := range programs {
		r.Sidecars, err = dir, errors.Join(err, checkFixed(dir+"/"+program.Name()))
		if !strings.Contains(program.Name(), "plugin") { // that is for another kind of network
			err = errors.Join(err, checkStatic(dir+"/"+program.Name()))
		}
	}
	if err != nil {
		return r, err
	}
	ask := exec.Command(path, "--version")
	ask.Env, ask.Dir = []string{}, "/"
	out, err := ask.Output()
	if err == nil {
		r.Version, err = parseVersion(string(out))
	}
	return r, err
}

// checkStatic refuses a program that needs a loader. It starts in the sandbox's
// root, where an image would supply that, and so run on the host's kernel.
func checkStatic(path string) error {
	program, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("%s is no program of gVisor's: %w", filepath.Base(path), err)
	}
	defer program.Close()
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return fmt.Errorf("%s is not linked statically, as gVisor's releases are", filepath.Base(path))
	}
	return nil
}

func parseVersion(out string) (string, error) {
	line, _, _ := strings.Cut(out, "\n")
	version, ok := strings.CutPrefix(line, "runsc version ")
	if !ok || version == "" || len(version) > 80 {
		return "", fmt.Errorf("it gives its version as %.80q", line)
	} else if !(Runsc{Version: version}).since(oldest) {
		return "", fmt.Errorf("version %s is older than %s", version, oldest)
	}
	return version, nil
}

// since reports whether it is no older than a date. One that was built from source has none, and counts as new.
func (r Runsc) since(date string) bool {
	for _, number := range strings.FieldsFunc(r.Version, func(c rune) bool { return c < '0' || c > '9' }) {
		if len(number) == len(date) && strings.HasPrefix(number, "20") {
			return number >= date
		}
	}
	return true
}

// isAmong reports whether one of its programs is that file or in that folder.
func (r Runsc) isAmong(path string) bool {
	return within(r.Path, path) || r.Sidecars != "" && (within(r.Sidecars, path) || within(path, r.Sidecars))
}
