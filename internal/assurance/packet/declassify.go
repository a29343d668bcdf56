package packet

import (
	"crypto"
	"fmt"
	"net/url"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/packet/page"
	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// privateForms are what a summary must not hold. A harmless text that looks like one is to be reworded.
var privateForms = []struct{ what, pattern string }{
	{"an e-mail address or account", `[\w.+-]*@\w`},
	{"a URL", `\w://`},
	{"an address", `\b\d{1,3}(\.\d{1,3}){3}\b|(?i)\b([0-9a-f]{1,4}:){3,}|::[0-9a-f]|[0-9a-f]::`},
	{"a host name or a file name", `(?i)\blocalhost\b|[\pL\d][\pL\w-]*(\.|\[\.\]|\(\.\))\pL[\pL\w-]+|\b[a-z][\w-]*:\d{2,5}\b`},
	{"a path", `(^|[^\pL\d])/[\pL\w.]|~\pL|\$\{?[A-Za-z]\w*\}?/|\w/[\w.-]+/|[A-Za-z]:\\|\\\\\w`},
	{"a key, token or digest", `[\w+/=-]*\d[\w+/=-]{19,}|[\w+/=-]{19,}\d|[\w+/=]{32,}`},
}

// peopleKeys are the keys whose answers name a person or an account.
var peopleKeys = []string{"reviewer", "owner", "approver", "requester", "observed_by", "observer"}

// namesIn returns an answer, each name that it lists, and each word of one that is written as a person's is.
func namesIn(answer string) []string {
	all := []string{answer}
	for _, name := range regexp.MustCompile(`[,;()<>]| and | or `).Split(answer, -1) {
		words := strings.Fields(name)
		all = append(all, name)
		if !slices.ContainsFunc(words, func(word string) bool { return word == strings.ToLower(word) }) {
			all = append(all, slices.DeleteFunc(words, func(word string) bool { return len(word) < 3 || word == "The" })...)
		}
	}
	return all
}

// folded returns a text as a reader sees it: with single spaces, and ASCII in place of its wide forms.
func folded(text string) string {
	return strings.Map(func(r rune) rune {
		if r >= '！' && r <= '～' {
			return r - '！' + '!'
		} else if strings.ContainsRune("。｡․", r) {
			return '.'
		}
		return r
	}, strings.Join(strings.Fields(text), " "))
}

// privateWords lists the accounts, hosts and secrets that the packet itself names.
func (p *Packet) privateWords() (words []string) {
	for _, record := range p.records {
		record.walk(func(n *node) {
			if slices.Contains(peopleKeys, n.path[strings.LastIndex(n.path, ".")+1:]) && n.text != byCordon {
				words = append(words, namesIn(n.text)...)
			}
		})
	}
	for _, key := range p.trust {
		if key.Role != proof.RoleHost {
			words = append(words, key.Name)
		}
	}
	for _, row := range p.records[Boundary].rows("crossings") {
		if endpoint, ok := strings.CutPrefix(row.at("id"), "connect "); ok {
			host, _, _ := strings.Cut(strings.TrimPrefix(endpoint, "udp://"), ":")
			words = append(words, host)
		}
	}
	for _, row := range p.records[Desired].rows("secrets") {
		words = append(words, row.at("id"))
	}
	for _, name := range names(p.terms.section("targets")) {
		for _, how := range p.terms.section("targets").section(name) {
			given, _ := how.(object)
			if address, err := url.Parse(terms(given).text("url")); err == nil {
				words = append(words, address.Hostname())
			}
		}
	}
	machine, _ := os.Hostname()
	words = append(words, machine, p.records[Desired].at("target"))
	if me, err := user.Current(); err == nil {
		words = append(words, me.Username)
	}
	return words
}

// scan names the kind of what it finds, and never quotes it.
func scan(text string, words []string, conceal func(string) string) string {
	if safetext.Text(text, "\n\t") != text {
		return "an invisible or control character"
	} else if conceal(text) != text {
		return "a secret's value"
	} else if kind := credential.Kind(text); kind != "" {
		return kind
	}
	text = folded(text)
	for _, form := range privateForms {
		if regexp.MustCompile(form.pattern).MatchString(text) {
			return form.what
		}
	}
	for _, word := range words {
		word = folded(word)
		if word != "" && regexp.MustCompile(`(?i)(^|[^\pL\d])`+regexp.QuoteMeta(word)+`($|[^\pL\d])`).MatchString(text) {
			return "a person, account, host or secret that the packet names"
		}
	}
	return ""
}

// Summarise writes a public summary from the text under public, and from words of a fixed list. No text of a receipt can
// reach it. conceal changes a text that holds one of the workload's real secrets.
func (p *Packet) Summarise(conceal func(string) string) (summary string, findings []Finding) {
	boundary := p.records[Boundary]
	d, public, words := &design{}, boundary.get("public"), p.privateWords()
	d.answered("public", kindOf(Boundary).fields().child("public"), public, "title", "summary", "non_claims")
	public.walk(func(n *node) {
		found := scan(n.text, words, conceal)
		d.require("public", n, found == "", "it holds what looks like %s; reword it", found)
	})
	slices.SortFunc(d.findings, func(a, b Finding) int { return a.Line - b.Line })
	if len(d.findings) > 0 {
		return "", d.findings
	}
	r := p.Check()
	var out strings.Builder
	fmt.Fprintf(&out, "# %s\n\n%s\n\n", page.Escape(public.at("title")), page.Escape(public.at("summary")))
	if r.Fictional {
		out.WriteString("**This is a fictional example.**\n\n")
	}
	choice := func(n *node) string { // one of its field's choices, as the reader has checked
		if n.open() {
			return "not stated"
		}
		return n.text
	}
	fmt.Fprintf(&out, "Risk tier: %s. Kind of boundary: %s.\n\n| Gate | Design | Runtime |\n|---|---|---|\n",
		choice(boundary.get("risk_tier")), choice(p.records[Placement].get("isolation").get("boundary")))
	for _, g := range r.Gates {
		fmt.Fprintf(&out, "| %s | %s | %s |\n", kindOf(g.Record).title, g.Design.Words(), g.Runtime.Words())
	}
	out.WriteString("\n| Claim | Holds |\n|---|---|\n")
	for _, claim := range proof.Claims() {
		fmt.Fprintf(&out, "| %s | %s |\n", claim, map[bool]string{true: "yes", false: "no"}[slices.Contains(r.Claims, claim)])
	}
	for _, part := range [][2]string{{"lessons", "Lessons"}, {"non_claims", "What this does not claim"}} {
		if items := public.texts(part[0]); len(items) > 0 {
			fmt.Fprintf(&out, "\n## %s\n\n", part[1])
			for _, item := range items {
				fmt.Fprintf(&out, "- %s\n", page.Escape(item))
			}
		}
	}
	out.WriteString("\nThis summary is not evidence. The receipts behind it are private.\n")
	return out.String(), nil
}

// Declassify writes a summary, once a reviewer's signature over it is in the packet.
func (p *Packet) Declassify(summary, file string, key crypto.Signer) (reviewer string, err error) {
	s, err := p.signature(key)
	if err != nil {
		return "", err
	} else if _, _, err := p.add("summary", key, summaryType, signOff{s, proof.Digest([]byte(summary))}); err != nil {
		return "", err
	}
	return s.Reviewer, statedir.WriteAtOnce(file, []byte(summary))
}
