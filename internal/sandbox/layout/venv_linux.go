package layout

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// addVirtualEnvs shows the Python that each virtual environment of the project was made from. A run can write
// those, so they only choose among the Pythons that a known tool has installed. Of any other the user is told.
func (l *Layout) addVirtualEnvs() {
	for _, venv := range l.virtualEnvs() {
		if real, _ := Follow(venv); !l.shows(real) {
			l.lack(real, "the virtual environment "+venv+" leads to a folder that the run lacks", true)
			continue
		}
		python, links := Follow(venv + "/bin/python")
		bin := filepath.Dir(python)
		if Within(python, l.in.Workspace) { // it was made with --copies
			bin = virtualEnvHome(venv)
		}
		if filepath.Base(bin) != "bin" || l.writable(bin) || l.addPython(bin, links) {
			continue
		}
		if pythons, _ := filepath.Glob(Literal(bin) + "/python*"); len(pythons) > 0 && !l.shows(pythons[0]) {
			l.lack(filepath.Dir(bin), "the Python of "+venv+" is in a folder that the run lacks", true)
		}
	}
}

// virtualEnvs looks at the top of the workspace, one folder down, in the current folder and at the active one.
func (l *Layout) virtualEnvs() (found []string) {
	const most = 200
	workspace, host := l.in.Workspace, l.in.Host
	candidates := []string{workspace + "/.venv", workspace + "/venv", workspace + "/env", host.Get("VIRTUAL_ENV"), host.Get("PWD") + "/.venv"}
	if dir, err := os.Open(workspace); err == nil {
		entries, _ := dir.ReadDir(most)
		_ = dir.Close()
		for _, entry := range entries {
			if entry.IsDir() && entry.Name()[0] != '.' {
				candidates = append(candidates, filepath.Join(workspace, entry.Name(), ".venv"))
			}
		}
	}
	for _, venv := range candidates {
		if Within(venv, workspace) && exists(venv, "pyvenv.cfg") && !slices.Contains(found, venv) {
			found = append(found, venv)
		}
	}
	return found
}

// addPython shows the installation that has a bin folder if it is a known one, and the links that lead into it.
func (l *Layout) addPython(bin string, links []sandbox.Link) bool {
	h, prefix := l.in.Host, filepath.Dir(bin)
	if Within(prefix, "/usr") || prefix == "/" {
		return true
	}
	known := func(root, matches string) bool {
		real, toRoot := Follow(root)
		if !filepath.IsAbs(root) || real != matches || l.throughWritable(real, toRoot) || l.forbidden(prefix) != "" || !exists(bin) {
			return false
		}
		l.addLinks(toRoot)
		l.addInstallation(bin)
		l.addLinks(slices.DeleteFunc(links, func(link sandbox.Link) bool {
			to, _ := Follow(link.Path)
			return !Within(to, prefix)
		}))
		return true
	}
	for _, root := range []string{
		h.uvPythons(), h.pyenvDir() + "/versions", h.miseDir() + "/installs/python", h.asdfDir() + "/installs/python",
		cmp.Or(h.Get("RYE_HOME"), h.Home+"/.rye") + "/py", h.dataDir() + "/pdm/python", h.dataDir() + "/pypoetry/python",
	} {
		if known(root, filepath.Dir(prefix)) {
			return true
		}
	}
	// conda lists its installations and environments.
	for line := range strings.Lines(string(hostfs.Head(h.Home+"/.conda/environments.txt", maxSettings))) {
		if exists(prefix, "conda-meta") && known(strings.TrimSpace(line), prefix) {
			return true
		}
	}
	return false
}
