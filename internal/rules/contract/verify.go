package contract

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A Profile says how tightly a verifier is confined.
type Profile string

// The profiles.
const (
	// Strict denies writes, network and new processes.
	Strict Profile = "strict"
	// Build allows processes, and writes that are thrown away.
	Build Profile = "build"
)

// Structure names the built-in check of a result, which no verifier may be called.
const Structure = "structure"

// A Verifier judges a result before it is promoted. It has Run or Key, never both.
type Verifier struct {
	Name string
	// Run starts with a name on PATH or an absolute path.
	Run     []string
	Profile Profile
	// Digest, if set, is "sha256:" and the hash that the executable must have.
	Digest string
	// Time is zero for the default limit.
	Time time.Duration
	// Key is the Ed25519 public key, in base64, of a verifier that runs elsewhere.
	Key string
}

// Equal reports whether v and o are the same in every field.
func (v Verifier) Equal(o Verifier) bool {
	return v.Name == o.Name && slices.Equal(v.Run, o.Run) && v.Profile == o.Profile && v.Digest == o.Digest && v.Time == o.Time && v.Key == o.Key
}

// A Promotion sends one product of a run to a folder outside the workspace.
type Promotion struct {
	// Product is a file or folder, from the workspace, with forward slashes. "." is all of it.
	Product string
	// To is an absolute path.
	To string
}

// IsDigest reports whether s is "sha256:" and 64 hexadecimal digits in lower case.
func IsDigest(s string) bool {
	hex, ok := strings.CutPrefix(s, "sha256:")
	return ok && len(hex) == 64 && strings.Trim(hex, "0123456789abcdef") == ""
}

// IsKey reports whether s is an Ed25519 public key as the line of base64 in its PEM form.
func IsKey(s string) bool {
	raw, err := base64.StdEncoding.Strict().DecodeString(s)
	if err != nil || strings.ContainsAny(s, "\r\n") {
		return false
	}
	key, _ := x509.ParsePKIXPublicKey(raw) // nil if it is not one
	_, wrapped := key.(ed25519.PublicKey)
	return wrapped
}

func verifierShape() shape {
	const example = "{name: tests, run: [go, test, ./...], profile: build}"
	fields := section(
		key{"name", "A name of its own, for receipts.", verbatim("tests", (*file).setVerifierName)},
		key{"run", "A program on the host, and its arguments. Exit status 0 accepts.",
			nonEmpty(verbatim("go", (*file).addVerifierArgument), "name a program and its arguments")},
		key{"profile", "How tightly it is confined. Default: strict.", choice([]Profile{Strict, Build}, func(f *file, p Profile) { f.verifier.Profile = p })},
		key{"digest", "The SHA-256 that the executable must have.", textual(`"sha256:..."`, `^sha256:[0-9a-f]{64}$`, (*file).setVerifierDigest)},
		key{"time", "How long it may take.", measure("5m", timePattern, func(f *file, s string) error { return lower(&f.verifier.Time, s, parseDuration) })},
		key{"key", "In place of run: the Ed25519 public key, in base64, of a verifier elsewhere.", textual("MCowBQYDK2VwAyEA...", `^[A-Za-z0-9+/]+=*$`, (*file).setVerifierKey)},
	)
	fields.schema["type"], fields.schema["required"] = "object", []string{"name"}
	fields.schema["oneOf"] = []schema{{"required": []string{"run"}}, {"required": []string{"key"}}}
	return shape{fields.schema, example, func(f *file, name string, n *node) error {
		f.verifier = Verifier{Profile: Strict}
		if err := fields.read(f, name, n); err != nil {
			return err
		}
		v := f.verifier
		i := slices.IndexFunc(f.Verify, func(o Verifier) bool { return o.Name == v.Name })
		switch {
		case v.Name == "":
			return n.problem("the verifier has no name", "write it like this: "+example)
		case (v.Run == nil) == (v.Key == ""):
			return n.problem("the verifier "+v.Name+" needs exactly one of run and key", "give run for a program on this host, or key for a verifier elsewhere")
		case v.Key != "" && (n.get("profile") != nil || v.Digest != "" || v.Time != 0):
			return n.problem("profile, digest and time do not apply to a verifier elsewhere", "remove them, or give run in place of key")
		case i < 0:
			f.Verify = append(f.Verify, v)
		case !f.Verify[i].Equal(v):
			return n.problem("two different verifiers are named "+v.Name, "rename one of them")
		}
		return nil
	}}
}

func (f *file) setVerifierName(name string) error {
	switch {
	case strings.EqualFold(name, Structure):
		return problem("the name "+Structure+" is reserved for the built-in check", "choose another name")
	case !IsLabel(name):
		return problem(quote(name)+" cannot be a verifier's name", LabelHint)
	}
	f.verifier.Name = name
	return nil
}

// LabelHint says what IsLabel accepts.
const LabelHint = "use up to 100 letters, digits, dots, hyphens and underscores, and start with a letter or digit"

// IsLabel reports whether s can name a verifier or a class, and so a file.
func IsLabel(s string) bool {
	return s != "" && len(s) <= maxNameSize && s[0] != '_' && isWordByte(s[0]) &&
		!slices.ContainsFunc([]byte(s), func(b byte) bool { return !isWordByte(b) && b != '-' && b != '.' })
}

func (f *file) addVerifierArgument(s string) error { return f.addWord("verify", &f.verifier.Run, s) }

// addWord adds a program, or one of its arguments, to a command.
func (f *file) addWord(list string, command *[]string, s string) error {
	first := *command == nil
	switch {
	case strings.Contains(s, "\x00"):
		return problem("the argument contains a NUL", "remove it")
	case first && (strings.Contains(s, "/") || strings.HasPrefix(s, "~")):
		return f.addPath(list, command, s)
	case first && (strings.Trim(s, ".") == "" || strings.ContainsAny(s, " \t\n")):
		return problem(quote(s)+" is not the name of a program", "list the program and each argument apart, as in [go, test, ./...]")
	}
	*command = append(*command, s)
	return nil
}

func (f *file) setVerifierDigest(s string) error {
	if !IsDigest(s) {
		return problem(quote(s)+" is not a digest", "write sha256: and the 64 digits that sha256sum prints")
	}
	f.verifier.Digest = s
	return nil
}

func (f *file) setVerifierKey(s string) error {
	if !IsKey(s) { // not echoed: it may be a private key
		return problem("this is not an Ed25519 public key", "give the one line of base64 from the public key's PEM file")
	}
	f.verifier.Key = s
	return nil
}

func promoteSection() shape {
	const example = "{product: result.json, to: /srv/results}"
	fields := section(
		key{"product", "The file or folder to promote, from the workspace.", textual("result.json", "", (*file).setProduct)},
		key{"to", "The folder that keeps its versions.", textual("/srv/results", "", (*file).setDestination)},
	)
	fields.schema["type"], fields.schema["required"] = "object", []string{"product", "to"}
	return shape{fields.schema, example, func(f *file, name string, n *node) error {
		earlier := f.Promote
		f.Promote = &Promotion{}
		switch err := fields.read(f, name, n); {
		case err != nil:
			return err
		case f.Promote.Product == "" || f.Promote.To == "":
			return n.problem("promote needs both product and to", "write it like this: "+example)
		case earlier != nil && *earlier != *f.Promote:
			return n.problem("promote differs from that of a contract merged earlier", "keep one of the two")
		}
		return nil
	}}
}

func (f *file) setProduct(s string) error {
	if err := checkPath(s); err != nil {
		return err
	}
	if s[0] == '/' || s[0] == '~' || strings.Contains("/"+s+"/", "/../") || strings.Contains(s, "*") {
		return problem(quote(s)+" is not a path inside the workspace", "name one file or folder, with no leading / or ~, no .. and no *")
	}
	f.Promote.Product = path.Clean(s)
	return nil
}

func (f *file) setDestination(s string) error {
	var to []string
	if err := f.addPath("promote.to", &to, s); err != nil {
		return err
	}
	f.Promote.To = to[0]
	if filepath.Dir(to[0]) == to[0] {
		return problem("the root folder cannot be a destination", "name a folder of its own, such as /srv/results")
	}
	return nil
}

// CheckStaged returns an *Error if the contract verifies or promotes a result that it does not stage.
func (c *Contract) CheckStaged() error {
	if mode := c.Files.Workspace; mode != "" && mode != Staged && (len(c.Verify) > 0 || c.Promote != nil) {
		return problem("verify and promote need a staged workspace, and this one is "+string(mode), "use files.workspace: staged, or remove them")
	}
	return nil
}

// resultText keeps the verifiers in the order in which they run.
func (c *Contract) resultText() string {
	var lines []string
	for _, v := range c.Verify {
		line := "- {name: " + flowString(v.Name)
		if v.Key != "" {
			lines = append(lines, line+", key: "+flowString(v.Key)+"}\n")
			continue
		}
		line += ", run: " + c.commandText("verify", v.Run) + ", profile: " + string(v.Profile)
		if v.Digest != "" {
			line += ", digest: " + flowString(v.Digest)
		}
		if v.Time != 0 {
			line += ", time: " + v.Time.String()
		}
		lines = append(lines, line+"}\n")
	}
	text := block("verify", lines...)
	if p := c.Promote; p != nil {
		product := p.Product
		if strings.ContainsAny(product[:1], "~$") {
			product = "./" + product
		}
		text += block("promote", entry("product", yamlString(product)), entry("to", yamlString(c.spelled("promote.to", p.To)[0])))
	}
	return text
}
