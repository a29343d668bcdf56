package layout

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
)

const (
	resolvConf = "nameserver 127.0.0.1\n"
	hostsFile  = "127.0.0.1 localhost " + sandbox.Hostname + "\n::1 localhost ip6-localhost ip6-loopback\n"
)

// etcFiles are the files of /etc that must differ inside.
func (l *Layout) etcFiles() []sandbox.File {
	if l.Image != nil {
		host := l.in.Host
		host.Home = l.Home
		return l.Image.etcFiles(host, l.in.Contract.User == contract.Root)
	}
	files := []sandbox.File{
		{Path: "/etc/resolv.conf", Data: []byte(resolvConf)},
		{Path: "/etc/hosts", Data: []byte(hostsFile)},
		{Path: "/etc/nsswitch.conf", Data: []byte("passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n")},
	}
	return sshIncludes(append(files, l.in.Host.accountFiles()...), "/etc/ssh/ssh_config")
}

// accountFiles make the user known inside, with the home folder that HOME
// names. A directory service is out of reach there, and ssh and Java ask.
func (h Host) accountFiles() (files []sandbox.File) {
	if account := h.account(); account[5] != h.Home {
		entry := fmt.Sprintf("%s:x:%d:%d:%s:%s:%s\n", h.User, h.UID, h.GID, account[4], h.Home, cmp.Or(account[6], "/bin/sh"))
		others, _ := os.ReadFile("/etc/passwd")
		files = append(files, sandbox.File{Path: "/etc/passwd", Data: append([]byte(entry), others...)})
	}
	if groups, _ := os.ReadFile("/etc/group"); entryWithID(groups, h.GID) == nil {
		files = append(files, sandbox.File{Path: "/etc/group", Data: fmt.Appendf(nil, "%s:x:%d:\n%s", h.User, h.GID, groups)})
	}
	return files
}

// account returns the user's seven fields in /etc/passwd, empty if it has none.
func (h Host) account() (fields [7]string) {
	table, _ := os.ReadFile("/etc/passwd")
	copy(fields[:], entryWithID(table, h.UID))
	return fields
}

func entryWithID(table []byte, id int) []string {
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > 2 && fields[2] == strconv.Itoa(id) {
			return fields
		}
	}
	return nil
}

// sshIncludes adds a copy of each file that an ssh configuration includes.
// Inside, root's files appear as nobody's, and ssh refuses to include those.
func sshIncludes(files []sandbox.File, path string) []sandbox.File {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		if len(words) < 2 || !strings.EqualFold(words[0], "include") {
			continue
		}
		for _, pattern := range words[1:] {
			pattern = strings.Trim(pattern, `"`)
			if !filepath.IsAbs(pattern) {
				pattern = "/etc/ssh/" + pattern
			}
			matches, _ := filepath.Glob(pattern)
			for _, match := range matches {
				if data, ok := readPublic(match); ok && !slices.ContainsFunc(files, func(f sandbox.File) bool { return f.Path == match }) {
					files = sshIncludes(append(files, sandbox.File{Path: match, Data: data}), match)
				}
			}
		}
	}
	return files
}

// readPublic reads a file only if everybody may, since Cordon may be root.
func readPublic(path string) ([]byte, bool) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Mode()&unix.S_IROTH == 0 {
		return nil, false
	}
	data, err := os.ReadFile(path)
	return data, err == nil
}
