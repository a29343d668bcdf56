package contractfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const v1 = "version: 1\n"

const sample = `version: 1
name: café
files:
  workspace: readonly   # a comment
  read: [~/sdk, vendor/, /opt/tools]
  write: [../out]
  home: [~/.vimrc]
  hide: [./.env, "~/.ssh/**"]
  protect: ["deploy/**"]
env:
  pass: [CI]
  set: {GOFLAGS: -count=1, UMASK: 022, V: 1.10, DEBUG: true, EMPTY: ""}
commands: [git, true, ./bin]
limits: {time: 30m, memory: 1.5GiB, processes: 1024, disk: 10GB}
waive: [unix-sockets]
network:
  allow:
    - Docs.Test.
    - "*.cdn.test:8443"
    - 192.0.2.10:5432
    - {host: ntp.test, port: 123, protocol: udp}
    - localhost:6379
  unlisted: deny
  resolve: {Git.test: 127.0.0.1}
  publish: [3000]
  host_ports: [5432]
`

func write(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func loadText(t testing.TB, text string) (*contract.Contract, error) {
	t.Helper()
	return Load(write(t, t.TempDir(), contract.FileName, text), "/home/u")
}

func mustLoad(t testing.TB, path, home string) *contract.Contract {
	t.Helper()
	c, err := Load(path, home)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func mustLoadText(t testing.TB, text string) *contract.Contract {
	t.Helper()
	return mustLoad(t, write(t, t.TempDir(), contract.FileName, text), "/home/u")
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

// refused checks that err is an *Error whose message or hint holds want.
func refused(t *testing.T, err error, want string) contract.Error {
	t.Helper()
	e, ok := errors.AsType[*contract.Error](err)
	if !ok {
		t.Fatalf("got %v, want an *Error with %q", err, want)
	}
	if !strings.Contains(e.Msg+"\n"+e.Hint, want) || e.Hint == "" {
		t.Errorf("got %q with hint %q, want %q", e, e.Hint, want)
	}
	return *e
}

func TestLoadReadsEveryKey(t *testing.T) {
	root := t.TempDir()
	c := mustLoad(t, write(t, root, "p/cordon.yaml", sample), "/home/u")
	equal(t, c.Name, "café")
	equal(t, c.Files, contract.Files{
		Workspace: contract.ReadOnly, Read: []string{"/home/u/sdk", root + "/p/vendor", "/opt/tools"}, Write: []string{root + "/out"},
		Home: []string{"/home/u/.vimrc"}, Hide: []string{".env", "/home/u/.ssh/**"}, Protect: []string{"deploy/**"},
	})
	equal(t, c.Env, contract.Env{Pass: []string{"CI"}, Set: map[string]string{"GOFLAGS": "-count=1", "UMASK": "022", "V": "1.10", "DEBUG": "true", "EMPTY": ""}})
	equal(t, c.Commands, []string{"git", "true", root + "/p/bin"})
	equal(t, c.Limits, contract.Limits{Time: 30 * time.Minute, Memory: 3 << 29, Disk: 1e10, Processes: 1024})
	equal(t, []bool{c.Waives(contract.WaiveUnixSockets), c.Waives(contract.WaiveSeccomp)}, []bool{true, false})
	equal(t, fmt.Sprint(c.Network.Allow), "[docs.test:443 *.cdn.test:8443 192.0.2.10:5432 udp://ntp.test:123]")
	equal(t, c.Network.Resolve, map[string]netip.Addr{"git.test": netip.MustParseAddr("127.0.0.1")})
	equal(t, [][]uint16{c.Network.Publish, c.Network.HostPorts}, [][]uint16{{3000}, {6379, 5432}})
}

func TestEmptyFormsAllowNothing(t *testing.T) {
	for _, text := range []string{v1, v1 + "network:\n", v1 + "network:\n  allow:\n", v1 + "network: {allow: []}", string(contract.Draft{}.Text("x"))} {
		c := mustLoadText(t, text)
		equal(t, []any{c.Network, c.Files, c.Commands}, []any{contract.Network{}, contract.Default().Files, []string(nil)})
	}
}

func TestColonsBetweenBraces(t *testing.T) {
	c := mustLoadText(t, v1+`network: {allow: [a.test:80, udp://b.test:53], resolve: {a.test: '::1', b.test: 2001:db8::1}}
env: {"set":{A: /a:/b, "B":'x:y', C: 1:30, D: "\":z"}}`)
	equal(t, fmt.Sprint(c.Network.Allow, c.Network.Resolve), "[a.test:80 udp://b.test:53] map[a.test:::1 b.test:2001:db8::1]")
	equal(t, c.Env.Set, map[string]string{"A": "/a:/b", "B": "x:y", "C": "1:30", "D": `":z`})
}

func TestStarter(t *testing.T) {
	for name, want := range map[string]string{"app": "app", "true": "true", "a: #b": "a: #b", "x\ncommands: [sh]": "project", "": "project"} {
		equal(t, mustLoadText(t, string(contract.Draft{}.Text(name))).Name, want)
	}
	header, body, _ := strings.Cut(string(contract.Draft{}.Text("app")), v1)
	uncommented := strings.NewReplacer("\n# ", "\n", "\n  # ", "\n  ", "\n    # ", "\n    ").Replace(body)
	c := mustLoadText(t, header+v1+uncommented)
	equal(t, []int{len(c.Network.Allow), len(c.Files.Hide), c.Limits.Processes}, []int{2, 1, 1024})
}

func encodeUTF16(s string, order binary.AppendByteOrder) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func TestEncodingAndLocationLeaveTheDigest(t *testing.T) {
	want := mustLoadText(t, sample).Digest()
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	for i, text := range []string{
		crlf, "\uFEFF" + sample, strings.ReplaceAll(sample, "\n", "\r"), strings.TrimSuffix(sample, "\n"),
		encodeUTF16("\uFEFF"+crlf, binary.LittleEndian), encodeUTF16("\uFEFF"+sample, binary.BigEndian),
	} {
		home := t.TempDir()
		if got := mustLoad(t, write(t, home, "copy.yaml", text), home).Digest(); got != want {
			t.Errorf("form %d has digest %s, want %s", i, got, want)
		}
	}
	if mustLoadText(t, sample+"# more\n").Digest() == want {
		t.Error("a changed file kept its digest")
	}
}

func TestTextIsFrozenAndLoads(t *testing.T) {
	dir := t.TempDir()
	c := mustLoad(t, write(t, dir, contract.FileName, sample), "/home/u")
	want, err := os.ReadFile("testdata/resolved.yaml")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.Text(), string(want))
	again := mustLoad(t, write(t, dir, "again.yaml", c.Text()), "/home/u")
	c.Sources, again.Sources = nil, nil
	equal(t, again.Text(), c.Text())
}

func TestExtendsMerges(t *testing.T) {
	load := func(shared string) *contract.Contract {
		root := t.TempDir()
		write(t, root, "home/shared.yaml", v1+"files: {read: [sdk], workspace: staged}\n"+shared)
		write(t, root, "base/a.yaml", v1+"extends: [~/shared.yaml]\nname: a\nfiles: {read: [data]}\nlimits: {time: 1m, memory: 2GiB}\nenv: {set: {A: a, B: a}}\ncommands: [sh]")
		c := mustLoad(t, write(t, root, "p/cordon.yaml", v1+"files: {workspace: live}\nname: p\nlimits: {time: 1h, memory: 1GiB}\nenv: {set: {A: p}}\n"+
			"commands: [go, sh]\nextends: [../base/a.yaml, ~/shared.yaml]"), root+"/home")
		equal(t, c.Files.Read, []string{root + "/home/sdk", root + "/base/data"})
		equal(t, []any{len(c.Sources), c.Sources[0].Path}, []any{3, root + "/p/cordon.yaml"})
		return c
	}
	c := load("")
	equal(t, []any{c.Name, c.Files.Workspace, c.Commands}, []any{"p", contract.Staged, []string{"sh", "go"}})
	equal(t, c.Limits, contract.Limits{Time: time.Minute, Memory: 1 << 30})
	equal(t, c.Env.Set, map[string]string{"A": "p", "B": "a"})
	equal(t, load("").Text(), c.Text())
	if load("# changed").Digest() == c.Digest() {
		t.Error("the digest does not cover an extended file")
	}

	dir := t.TempDir()
	write(t, dir, "silent.yaml", v1)
	equal(t, mustLoad(t, write(t, dir, contract.FileName, v1+"extends: [silent.yaml]\nfiles: {workspace: live}"), "").Files.Workspace, contract.Live)
}

func TestExtendsErrors(t *testing.T) {
	dir := t.TempDir()
	main := write(t, dir, contract.FileName, v1+"extends: [b.yaml]")
	_, err := Load(main, "")
	e := refused(t, err, `cannot extend "b.yaml"`)
	equal(t, []any{e.File, e.Line, errors.Is(err, fs.ErrNotExist)}, []any{main, 2, true})

	b := write(t, dir, "b.yaml", v1+"\nnmae: x")
	_, err = Load(main, "")
	e = refused(t, err, `did you mean "name"?`)
	equal(t, []any{e.File, e.Line, e.Column}, []any{b, 3, 1})

	write(t, dir, "b.yaml", v1+"extends: [cordon.yaml]")
	_, err = Load(main, "")
	refused(t, err, "cycle: cordon.yaml -> b.yaml -> cordon.yaml")

	write(t, dir, "0.yaml", v1)
	for i := 1; i <= maxExtends+1; i++ {
		write(t, dir, fmt.Sprint(i, ".yaml"), fmt.Sprintf("%sextends: [%d.yaml]", v1, i-1))
	}
	mustLoad(t, filepath.Join(dir, fmt.Sprint(maxExtends, ".yaml")), "")
	_, err = Load(filepath.Join(dir, fmt.Sprint(maxExtends+1, ".yaml")), "")
	refused(t, err, "limit of 8 files")

	_, err = Load(dir, "")
	refused(t, err, "not a regular file")
	_, err = Load(write(t, dir, "tilde.yaml", v1+"files: {read: [~/x]}"), "")
	refused(t, err, "home folder is not known")
}

func TestFind(t *testing.T) {
	root := t.TempDir()
	want := write(t, root, "a/cordon.yaml", v1)
	write(t, root, "a/b/c/other", "")
	got, ok := Find(root + "/a/b/c")
	equal(t, []any{got, ok}, []any{want, true})
	if got, _ := Find(root); strings.HasPrefix(got, root) {
		t.Errorf("found %s, which is below", got)
	}
}

func TestAllow(t *testing.T) {
	c := contract.Default()
	for _, spec := range []string{"a.test", "A.test:443", "localhost:1", "127.0.0.1:2", "[::1]:3", "[::ffff:127.0.0.1]:3"} {
		if err := c.Allow(spec); err != nil {
			t.Fatal(err)
		}
	}
	equal(t, fmt.Sprint(c.Network.Allow, c.Network.HostPorts), "[a.test:443] [1 2 3]")
	if c.Digest() == contract.Default().Digest() {
		t.Error("the digest does not cover what was allowed")
	}
	refused(t, c.Allow("udp://localhost:53"), "only TCP")
}
