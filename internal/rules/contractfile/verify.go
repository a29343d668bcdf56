package contractfile

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func verifierShape() shape {
	const example = "{name: tests, run: [go, test, ./...], profile: build}"
	fields := section(
		key{"name", "A name of its own, for receipts.", verbatim("tests", (*file).setVerifierName)},
		key{"run", "A program on the host, and its arguments. Exit status 0 accepts.",
			nonEmpty(verbatim("go", (*file).addVerifierArgument), "name a program and its arguments")},
		key{"profile", "How tightly it is confined. Default: strict.", choice([]contract.Profile{contract.Strict, contract.Build}, func(f *file, p contract.Profile) { f.verifier.Profile = p })},
		key{"digest", "The SHA-256 that the executable must have.", textual(`"sha256:..."`, `^sha256:[0-9a-f]{64}$`, (*file).setVerifierDigest)},
		key{"time", "How long it may take.", measure("5m", timePattern, func(f *file, s string) error { return lower(&f.verifier.Time, s, parseDuration) })},
		key{"key", "In place of run: the Ed25519 public key, in base64, of a verifier elsewhere.", textual("MCowBQYDK2VwAyEA...", `^[A-Za-z0-9+/]+=*$`, (*file).setVerifierKey)},
	)
	fields.schema["type"], fields.schema["required"] = "object", []string{"name"}
	fields.schema["oneOf"] = []schema{{"required": []string{"run"}}, {"required": []string{"key"}}}
	return shape{fields.schema, example, func(f *file, name string, n *node) error {
		f.verifier = contract.Verifier{Profile: contract.Strict}
		if err := fields.read(f, name, n); err != nil {
			return err
		}
		v := f.verifier
		i := slices.IndexFunc(f.Verify, func(o contract.Verifier) bool { return o.Name == v.Name })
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
	case strings.EqualFold(name, contract.Structure):
		return problem("the name "+contract.Structure+" is reserved for the built-in check", "choose another name")
	case !contract.IsLabel(name):
		return problem(quote(name)+" cannot be a verifier's name", contract.LabelHint)
	}
	f.verifier.Name = name
	return nil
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
	if !contract.IsDigest(s) {
		return problem(quote(s)+" is not a digest", "write sha256: and the 64 digits that sha256sum prints")
	}
	f.verifier.Digest = s
	return nil
}

func (f *file) setVerifierKey(s string) error {
	if !contract.IsKey(s) { // not echoed: it may be a private key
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
		f.Promote = &contract.Promotion{}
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
