package packages

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type fixture struct {
	*testing.T
	top string
}

func newFixture(t *testing.T) fixture {
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return fixture{t, top}
}

func (f fixture) write(name, text string) {
	f.Helper()
	path := filepath.Join(f.top, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		f.Fatal(err)
	}
}

// want shares a cache with the project, and checks all the text in the view.
func (f fixture) want(manager string, shown, unseen []string) {
	f.Helper()
	if err := Share(manager, f.top+"/cache", f.top+"/view", FindLocks(f.top+"/project", "")[manager]); err != nil {
		f.Fatal(err)
	}
	var all strings.Builder
	_ = fs.WalkDir(os.DirFS(f.top), "view", func(path string, _ fs.DirEntry, _ error) error {
		text, _ := os.ReadFile(filepath.Join(f.top, path))
		all.WriteString(path + " " + string(text) + "\n")
		return nil
	})
	for _, text := range shown {
		if !strings.Contains(all.String(), text) {
			f.Errorf("%q is missing from\n%s", text, &all)
		}
	}
	for _, text := range unseen {
		if strings.Contains(all.String(), text) {
			f.Errorf("%q is in\n%s", text, &all)
		}
	}
}

func (f fixture) goModule(name string) {
	base := "cache/cache/download/corp.test/" + name + "/@v/v1.0.0"
	f.write(base+".zip", "source of "+name)
	f.write(base+".ziphash", "h1:"+name+"\n")
	f.write(base+".mod", "module "+name)
}

func TestGoModulesNeedTheirHashes(t *testing.T) {
	f := newFixture(t)
	f.goModule("!own")
	f.goModule("other")
	f.goModule("linked")
	f.write("cache/cache/vcs/1/config", "url = fetched")
	f.write("project/services/api/go.sum", "corp.test/Own v1.0.0 h1:!own\ncorp.test/Own v1.0.0/go.mod "+goModHash([]byte("module !own"))+
		"\ncorp.test/other v1.0.0 h1:guess\ncorp.test/other v1.0.0/go.mod h1:guess\ncorp.test/late v1.0.0 h1:late\n../../.. v1 h1:\n")
	f.write("elsewhere/go.sum", "corp.test/linked v1.0.0 h1:linked\n")
	if err := errors.Join(os.Symlink("../elsewhere/go.sum", f.top+"/project/go.sum"), os.Symlink("../elsewhere", f.top+"/project/sub")); err != nil {
		t.Fatal(err)
	}
	f.want("go", []string{"source of !own", "module !own"}, []string{"other", "linked", "fetched", "late"})
	f.goModule("late")
	f.want("go", []string{"source of late"}, nil)
}

func TestNpmTarballsAndRootOnlyFiles(t *testing.T) {
	f := newFixture(t)
	tarball := func(text string, mode fs.FileMode) string {
		sum := sha512.Sum512([]byte(text))
		name := fmt.Sprintf("cache/content-v2/sha512/%x/%x/%x", sum[:1], sum[1:2], sum[2:])
		f.write(name, text)
		if err := os.Chmod(filepath.Join(f.top, name), mode); err != nil {
			t.Fatal(err)
		}
		return `{"integrity": "sha512-` + base64.StdEncoding.EncodeToString(sum[:]) + `"}`
	}
	tarball("other", 0o644)
	f.write("cache/index-v5/00/00/0", "fetched")
	f.write("project/package-lock.json", "["+tarball("own", 0o644)+","+tarball("closed", 0o600)+"]")
	if os.Geteuid() == 0 {
		f.want("npm", []string{"own"}, []string{"other", "fetched", "closed"})
	} else {
		f.want("npm", []string{"own", "closed"}, []string{"other", "fetched"})
	}
}

func TestCratesNeedTheirChecksums(t *testing.T) {
	f := newFixture(t)
	const password = "Zk8qT2vLx9" + "Rw4NbY7cHd"
	f.write("cache/index/r-1/config.json", `{"dl": "https://me:`+password+`@corp.test/dl"}`)
	for name, index := range map[string]string{"own": "3/o/own", "other": "ot/he/other"} {
		f.write("cache/cache/r-1/"+name+"-1.0.0.crate", "source of "+name)
		f.write("cache/index/r-1/.cache/"+index, "versions of "+name)
	}
	const entry = "[[package]]\nname = %q\nversion = \"1.0.0\"\nchecksum = \"%x\"\n\n"
	f.write("project/Cargo.lock", fmt.Sprintf(entry+entry, "own", sha256.Sum256([]byte("source of own")), "other", "guess"))
	f.want("cargo", []string{"source of own", "versions of own", "@corp.test/dl"}, []string{"other", password})
}

func TestNpmListingsOfPackagesLockedWithoutAnAddress(t *testing.T) {
	f := newFixture(t)
	store := func(text string) (integrity string) {
		sum := sha512.Sum512([]byte(text))
		integrity = "sha512-" + base64.StdEncoding.EncodeToString(sum[:])
		f.write("cache/"+npmContent(integrity), text)
		return integrity
	}
	own := store("own tarball")
	for i, c := range []struct{ address, listing string }{
		{"corp.test/@corp%2fown", `own listing "` + own + `"`},
		{"corp.test/own-1.tgz", "own tarball"},
		{"corp.test/other", "other listing"},
		{"me:summer@corp.test/@corp%2fown", `"` + own + `"`},
	} {
		f.write(fmt.Sprint("cache/index-v5/00/", i), fmt.Sprintf("\n0\t{\"key\": %q, \"integrity\": %q}", "make-fetch-happen:request-cache:https://"+c.address, store(c.listing)))
	}
	f.write("project/package-lock.json", fmt.Sprintf(`{"packages": {"node_modules/@corp/own": {"integrity": %[1]q}, "node_modules/other": {"integrity": %[1]q}}}`, own))
	f.want("npm", []string{"own tarball", "own listing", "own-1.tgz", "https://corp.test/@corp%2fown"}, []string{"other", "me:"})
}
