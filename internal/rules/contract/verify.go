package contract

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"slices"
	"strings"
	"time"
)

// A Profile says how tightly a verifier is confined.
type Profile string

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

// IsLabel reports whether s can name a verifier or a class, and so a file.
func IsLabel(s string) bool {
	return s != "" && len(s) <= MaxNameSize && s[0] != '_' && IsWordByte(s[0]) &&
		!slices.ContainsFunc([]byte(s), func(b byte) bool { return !IsWordByte(b) && b != '-' && b != '.' })
}

// CheckStaged returns an *Error if the contract verifies or promotes a result that it does not stage.
func (c *Contract) CheckStaged() error {
	if mode := c.Files.Workspace; mode != "" && mode != Staged && (len(c.Verify) > 0 || c.Promote != nil) {
		return Problem("verify and promote need a staged workspace, and this one is "+string(mode), "use files.workspace: staged, or remove them")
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
		text += block("promote", entry("product", YamlString(product)), entry("to", YamlString(c.Spellings("promote.to", p.To)[0])))
	}
	return text
}

// Structure names the built-in check of a result, which no verifier may be called.
const Structure = "structure"

// LabelHint says what IsLabel accepts.
const LabelHint = "use up to 100 letters, digits, dots, hyphens and underscores, and start with a letter or digit"

// The profiles.
const (
	// Strict denies writes, network and new processes.
	Strict Profile = "strict"
	// Build allows processes, and writes that are thrown away.
	Build Profile = "build"
)
