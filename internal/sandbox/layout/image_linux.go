package layout

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// An Image is an unpacked system that takes the place of the host's.
type Image struct {
	Dir string // empty if it has not been pulled, which serves only to explain a contract
	Env []string

	// Kept and Layer are set for a run as root: what earlier runs changed, the lowest first, and where this one writes.
	Kept  []string
	Layer string
}

const (
	imagePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin" // if it states none
	// inheritedInImage are the host's variables that say nothing of the host's system.
	inheritedInImage = "TZ TERM COLORTERM TERM_PROGRAM NO_COLOR GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL"
)

// downloadFolders are where official images have tools download to. In an image that cannot be written, and has
// no downloads there, the variable is left out, and the tool uses the private home.
var downloadFolders = []struct{ variable, downloads string }{{"GOPATH", "pkg/mod"}, {"CARGO_HOME", "registry"}}

// rootSettings are for package managers that a root with one user and no capabilities would fail.
var rootSettings = []struct{ path, text, why string }{
	{"/etc/apt/apt.conf.d/00cordon", "APT::Sandbox::User \"root\";\n", "apt checks that it has become its own user"},
	{"/etc/dpkg/dpkg.cfg.d/00cordon", "force-unsafe-io\n", "to sync a read-only file, dpkg opens it for writing"},
}

// Find returns where an absolute path leads in the image as it was pulled, and what is there. That is nil if nothing is.
func (i *Image) Find(path string) (real string, info os.FileInfo) {
	real, ok := hostfs.ResolveIn(i.Dir, path)
	if i.Dir != "" && ok {
		info, _ = os.Lstat(i.Dir + real)
	}
	return real, info
}

// Has reports whether Find finds something.
func (i *Image) Has(path string) bool {
	_, info := i.Find(path)
	return info != nil
}

// Read returns the start of a regular file of the image.
func (i *Image) Read(path string) []byte {
	if real, info := i.Find(path); info != nil {
		return hostfs.Head(i.Dir+real, maxSettings)
	}
	return nil
}

// Program returns where the image has a command, by a PATH unless the command is a path. It is "" if there is none.
func (i *Image) Program(command, search string) string {
	dirs := filepath.SplitList(search)
	if strings.Contains(command, "/") {
		dirs = []string{""}
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, command)
		if _, info := i.Find(path); filepath.IsAbs(path) && info != nil && info.Mode().IsRegular() && info.Mode()&0o100 != 0 {
			return path
		}
	}
	return ""
}

// Path returns the image's own PATH.
func (i *Image) Path() string { return cmp.Or(Host{Env: i.Env}.Get("PATH"), imagePath) }

// InSystem reports whether a path lies in a folder of which an image has its own.
// Nothing of the host's is shown there unless the contract names it.
func InSystem(path string) bool {
	return !Within(path, "/opt") && slices.ContainsFunc(systemFolders, func(f struct{ path, why string }) bool { return Within(path, f.path) })
}

// variables adds the image's to those that every run has.
func (i *Image) variables(env map[string]string, asRoot bool) {
	env["PATH"], env["LANG"] = imagePath, "C.UTF-8" // the host's locale is seldom installed
	for _, entry := range i.Env {
		name, value, _ := strings.Cut(entry, "=")
		if !slices.Contains([]string{"HOME", "USER", "LOGNAME"}, name) && !strings.HasPrefix(name, "CORDON_") {
			env[name] = value
		}
	}
	if asRoot {
		env["USER"], env["LOGNAME"] = "root", "root"
		return
	}
	for _, row := range downloadFolders {
		if !i.Has(filepath.Join(env[row.variable], row.downloads)) {
			delete(env, row.variable)
		}
	}
}

// etcFiles are made whether or not the image has them.
func (i *Image) etcFiles(host Host, asRoot bool) []sandbox.File {
	files := []sandbox.File{{Path: "/etc/resolv.conf", Data: []byte(resolvConf), Create: true}, {Path: "/etc/hosts", Data: []byte(hostsFile), Create: true}}
	write := func(path string, data []byte) {
		dir, _ := i.Find(filepath.Dir(path))
		files = append(files, sandbox.File{Path: filepath.Join(dir, filepath.Base(path)), Data: data, Create: true, InImage: true})
	}
	if asRoot {
		host.User, host.UID, host.GID = "root", 0, 0
		for _, row := range rootSettings {
			if i.Has(filepath.Dir(row.path)) {
				write(row.path, []byte(row.text))
			}
		}
	}
	// Root's are left alone if they will do, since packages add their own users to them.
	if users := i.Read("/etc/passwd"); !asRoot || entryWithID(users, 0) == nil {
		write("/etc/passwd", fmt.Appendf(nil, "%s:x:%d:%d::%s:/bin/sh\n%s", host.User, host.UID, host.GID, host.Home, users))
	}
	if groups := i.Read("/etc/group"); entryWithID(groups, host.GID) == nil {
		write("/etc/group", fmt.Appendf(nil, "%s:x:%d:\n%s", host.User, host.GID, groups))
	}
	return files
}

// under returns a root that has the image beneath all its mounts.
func (i *Image) under(root sandbox.Root) sandbox.Root {
	var mounts []sandbox.Mount
	for _, dir := range append([]string{i.Dir}, i.Kept...) {
		mounts = append(mounts, sandbox.Mount{Source: dir, Target: "/", Owned: true})
	}
	if top := &mounts[len(mounts)-1]; i.Layer != "" {
		top.Access, top.Layer = sandbox.Layered, i.Layer
	}
	for _, m := range root.Mounts {
		m.Seal = m.Seal || i.Layer != ""                        // Landlock lets the run write anywhere below the root, and so to a pipe
		if InSystem(m.Target) && m.Access == sandbox.ReadOnly { // moving aside a link such as /lib would break the image
			dir, _ := i.Find(filepath.Dir(m.Target))
			if InSystem(dir) {
				m.Target = filepath.Join(dir, filepath.Base(m.Target))
			}
		}
		mounts = append(mounts, m)
	}
	root.Mounts = mounts
	return root
}

// explain answers for a path that no mount shows.
func (i *Image) explain(path string, user contract.User) (Reach, string) {
	switch {
	case i.Dir == "":
		return Absent, "the run has an image in place of the host's system, and that has not been pulled yet"
	case !i.Has(path):
		return Absent, "the run has an image in place of the host's system, and that has no such path"
	case user == contract.Root:
		return Private, "the run has the image's, and not the host's; writes go to this project's own layer"
	}
	return Readable, "the run has the image's, and not the host's"
}
