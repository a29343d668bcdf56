package gitconfig

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A valueKind says which values of a setting are harmless.
type valueKind int

const (
	noValue     valueKind = iota
	knownRemote           // "." or a remote that the same file defines: git takes any other word for a path
	branchRef             // a ref under refs/heads, since others, such as a pull request's, may be a stranger's
	rebaseMode            // any but the one that starts an editor
	oneWord               // nothing that a tool could take for an option, or a shell for a command
	text                  // printable text
)

// harmlessSettings lists the settings in a [branch "NAME"] section that can
// make git neither run, fetch nor trust anything new.
var harmlessSettings = map[string]struct {
	kind valueKind
	why  string
}{
	"remote":      {knownRemote, "it chooses among the remotes that the user has"},
	"pushremote":  {knownRemote, "it chooses among the remotes that the user has"},
	"merge":       {branchRef, "it names the upstream branch"},
	"rebase":      {rebaseMode, "it chooses between merging and rebasing"},
	"description": {text, "git only shows it"},

	"vscode-merge-base":      {oneWord, "VS Code notes the branch to compare with"},
	"gh-merge-base":          {oneWord, "GitHub's CLI notes the base of a pull request"},
	"github-pr-base-branch":  {oneWord, "VS Code notes the base of a pull request"},
	"github-pr-owner-number": {oneWord, "VS Code notes the branch's pull request"},
	"gk-merge-base":          {oneWord, "GitLens notes the branch to compare with"},
	"gk-merge-target":        {oneWord, "GitLens notes the branch to merge into"},
	"gk-last-accessed":       {oneWord, "GitLens notes a time"},
	"gk-last-modified":       {oneWord, "GitLens notes a time"},
}

const maxHarmlessSize = 16 << 10

// kindOf returns noValue for a key that is never harmless.
func kindOf(key string) valueKind {
	section, branch, name := SplitKey(key)
	if section != "branch" || branch == "" || len(branch) > maxSubsection || strings.ContainsFunc(branch, unicode.IsControl) {
		return noValue
	}
	return harmlessSettings[name].kind
}

// isHarmless judges one setting of a file that defines the given remotes.
func isHarmless(key, value string, remotes map[string]bool) bool {
	if value == "" || len(value) > maxHarmlessSize || !utf8.ValidString(value) {
		return false
	}
	switch kindOf(key) {
	case knownRemote:
		return value == "." || remotes[value] && isWord(value) && !strings.ContainsAny(value, "/:")
	case branchRef:
		return strings.HasPrefix(value, "refs/heads/") && isWord(value) && !strings.Contains(value, ":")
	case rebaseMode:
		return slices.Contains([]string{"true", "false", "yes", "no", "on", "off", "1", "0", "merges", "m"}, value)
	case oneWord:
		return isWord(value)
	case text:
		return !strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' })
	}
	return false
}

func isWord(value string) bool {
	return value[0] != '-' && !strings.ContainsFunc(value, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./+@#:,=", r)
	})
}

// A survey is a valid file, sorted into what is harmless and what is not.
type survey struct {
	sections []section
	remotes  map[string]bool   // those that have an address
	harmless map[string]string // the values in effect
	fixed    map[string]bool   // keys with an entry that must stay; their other entries stay too
}

func newSurvey(sections []section) survey {
	s := survey{sections, map[string]bool{}, map[string]string{}, map[string]bool{}}
	var entries []entry
	for _, section := range sections {
		entries = append(entries, section.entries...)
	}
	for _, e := range entries {
		section, remote, name := SplitKey(e.key)
		if section == "remote" && name == "url" && e.value != "" {
			s.remotes[remote] = true
		}
	}
	for _, e := range entries {
		// Git merges every branch that is listed, which one value cannot express.
		octopus := kindOf(e.key) == branchRef && s.harmless[e.key] != ""
		if s.fixed[e.key] || octopus || !e.wholeLines || !isHarmless(e.key, e.value, s.remotes) {
			s.fixed[e.key] = true
			delete(s.harmless, e.key)
			continue
		}
		s.harmless[e.key] = e.value
	}
	return s
}
