package gitconfig

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// newHome clears the environment but for PATH, and returns an empty home.
func newHome(t *testing.T) string {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	home := hostfs.Resolved(t.TempDir())
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if name != "" && name != "PATH" {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	t.Setenv("HOME", home)
	t.Setenv("GIT_CONFIG_SYSTEM", home+"/system")
	return home
}

func write(t *testing.T, path, text string) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func git(dir string, args ...string) (string, error) {
	out, err := exec.Command("git", append([]string{"-C", dir}, args...)...).Output()
	return string(out), err
}

// gitList returns the settings that real git lists.
func gitList(dir string, args ...string) (settings []Setting, err error) {
	out, err := git(dir, append([]string{"config", "--list", "-z"}, args...)...)
	for item := range strings.FieldsFuncSeq(out, func(r rune) bool { return r == 0 }) {
		key, value, hasValue := strings.Cut(item, "\n")
		if !hasValue {
			value = "true"
		}
		settings = append(settings, Setting{Key: key, Value: value})
	}
	return settings, err
}

// sameSettings allows for git before 2.45, which turns blanks between words into spaces.
func sameSettings(a, b []Setting) bool {
	spaces := strings.NewReplacer("\t", " ", "\r", " ")
	return slices.EqualFunc(a, b, func(a, b Setting) bool {
		return a.Key == b.Key && spaces.Replace(a.Value) == spaces.Replace(b.Value)
	})
}

var samples = []string{
	"",
	"\ufeff[User] Name=\" A;\\\"B\\\" \" # note\r\n\tflag\r\n\tempty =\r\n",
	"[a.B]\nc = 1\n[a \"B.\\\\\\\"\\x\"]\nc = 2\n[a.B \"C\"]d=3",
	"[a]\nb = one \\\n  two \"\" \n# no continuation \\\nc = \\n\\t\\b\n",
	"before = 1\n[a][b]c\n[ \"d\"]e\n[f \"\"]g",
	"[core \"hookspath\x00\"]\nx = a\x00b\n",
	"[a]\nb = \"open\n", "[a]\nb = \\q\n", "[a]\nb # note\n", "[a \"b\" ]\n", "[]\n", "[a", "[a]\n1b = 2\n", "\xef\xbb[a]\n",
	"[core]\n\tpager = less\\",
	"[core]\n\tpager = less\\\r\n",
	"[remote \"origin\"]\n\turl = ../a\n[branch \"main\"]\n\tremote = origin\n\tmerge = refs/heads/main\n",
	"[branch \"main\"] remote = .\n[branch \"main\"] # note\n\trebase\n[branch \"main\"]",
}

// randomFile joins pieces of syntax, most often into a valid file.
func randomFile(r *rand.Rand) string {
	starts := []string{"[a]", "[A.b]", `[branch "main"]`, "[branch \"main\"]\n", `[a "B\"c"]`, "key=", "Key = ", "\tdescription = ", "rebase", "#", " "}
	pieces := []string{"x", "Y", " ", "\t", `"`, `""`, `" ;#"`, `\\`, `\"`, `\n`, "\\\n", "\\\r\n", `\`, "\r", ";", "=", "]", "é", "\v"}
	ends := []string{"\n", "\n", "\n", "\r\n", ""}
	var text strings.Builder
	for range r.IntN(5) {
		start := starts[r.IntN(len(starts))]
		text.WriteString(start)
		for n := r.IntN(5); n > 0 && (strings.Contains(start, "=") || r.IntN(8) == 0); n-- {
			text.WriteString(pieces[r.IntN(len(pieces))])
		}
		text.WriteString(ends[r.IntN(len(ends))])
	}
	return text.String()
}

func TestParseAgreesWithGit(t *testing.T) {
	home := newHome(t)
	texts, r := slices.Clone(samples), rand.New(rand.NewPCG(1, 2))
	for range 400 {
		texts = append(texts, randomFile(r))
	}
	for _, text := range texts {
		write(t, home+"/file", text)
		want, err := gitList(home, "--file", "file")
		_, valid := scan([]byte(text))
		if got := Parse([]byte(text)); valid != (err == nil) || valid && !sameSettings(got, want) {
			t.Errorf("%#v: %#v, valid %v; git has %#v, %v", text, got, valid, want, err)
		}
		checkEdits(t, []byte(text), "main", "a \"b\"\n[core]\\")
	}
}

func TestParseReadsOnAfterAMalformedLine(t *testing.T) {
	got := Parse([]byte("[core]\n?\nx = \"\nhooksPath = a\n"))
	if !slices.Equal(got, []Setting{{Key: "core.hookspath", Value: "a"}}) {
		t.Errorf("%#v", got)
	}
}

// checkEdits sets and deletes a description, which must leave all that is not harmless as it was.
func checkEdits(t *testing.T, data []byte, branch, value string) {
	key := "branch." + branch + ".description"
	others := func(data []byte, harmless map[string]string) []Setting {
		return slices.DeleteFunc(Parse(data), func(s Setting) bool { return s.Key == key || harmless[s.Key] != "" })
	}
	rest, harmless := SplitHarmless(data)
	if !slices.Equal(others(rest, nil), others(data, harmless)) {
		t.Errorf("%q: the rest %q has other settings", data, rest)
	}
	for _, value := range []string{value, ""} {
		edited := SetHarmless(data, map[string]string{key: value})
		editedRest, now := SplitHarmless(edited)
		if !bytes.Equal(rest, editedRest) || !slices.Equal(others(data, nil), others(edited, nil)) {
			t.Errorf("%q became %q: the rest was %q and is %q", data, edited, rest, editedRest)
		}
		if !bytes.Equal(edited, data) && now[key] != value {
			t.Errorf("%q became %q, which does not have %q", data, edited, value)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range samples {
		f.Add([]byte(text), "main", "a \"b\"\n[core]\\")
	}
	f.Fuzz(checkEdits)
}
