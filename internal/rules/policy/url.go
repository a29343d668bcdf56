package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// maxURLs bounds the URLs in one string.
const maxURLs = 100

// screenURLs refuses arguments by which a target could be sent where the agent may not go.
func (r *Rules) screenURLs(args map[string]any) (_ Decision, refused bool) {
	for _, name := range slices.Sorted(maps.Keys(args)) {
		var d Decision
		switch {
		case holdsURL(name):
			return Denying(NetworkDenied, "the name of an argument holds a URL", "leave that argument out"), true
		case slices.Contains(r.tool.Text, name):
		case slices.Contains(r.urls, name):
			refused = anyString(args[name], func(s string) bool {
				d = coverURLs(r.network, s)
				return !d.Allowed()
			})
		default:
			refused = anyString(args[name], holdsURL)
			if refused {
				d.Reason = "a URL, which the tool does not declare"
				d.Fix = fmt.Sprintf("add %.80q under %s and the host under network.allow, or under %s if the target follows no URL in it", name, r.key("urls"), r.key("text"))
			}
		}
		if refused {
			return Denying(NetworkDenied, fmt.Sprintf("the argument %.80q holds %s", name, d.Reason), d.Fix), true
		}
	}
	return Decision{}, false
}

// anyString reports whether a string or a key in v, at any depth, passes test.
func anyString(v any, test func(string) bool) bool {
	switch v := v.(type) {
	case string:
		return test(v)
	case []any:
		return slices.ContainsFunc(v, func(item any) bool { return anyString(item, test) })
	case map[string]any:
		for key, item := range v {
			if test(key) || anyString(item, test) {
				return true
			}
		}
	}
	return false
}

func holdsURL(s string) bool { return len(urlsIn(s)) > 0 || looseURL(s) }

// urlsIn returns the rest of s from each scheme that is followed by ://, up to one more than maxURLs.
func urlsIn(s string) (found []string) {
	for at := 0; len(found) <= maxURLs; at += len("://") {
		i := strings.Index(s[at:], "://")
		if i < 0 {
			break
		}
		at += i
		start := len(strings.TrimRight(s[:at], "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+.-"))
		if start < at {
			found = append(found, s[start:])
		}
	}
	return found
}

// looseURL reports whether a browser's parser would take all of s for a URL that is not plainly written.
func looseURL(s string) bool {
	s = strings.TrimFunc(s, func(r rune) bool { return r <= ' ' || unicode.IsSpace(r) })
	if !strings.ContainsAny(s, `:/\`) {
		return false
	}
	joined := strings.NewReplacer("\t", "", "\n", "", "\r", "").Replace(s)
	if rest := strings.TrimLeft(joined, `/\`); len(joined)-len(rest) >= 2 {
		return rest != "" && rest[0] != ' '
	}
	scheme, rest, _ := strings.Cut(joined, ":")
	special := defaultPort(strings.ToLower(scheme)) != "" || strings.EqualFold(scheme, "file") || strings.EqualFold(scheme, "ftp")
	plain := strings.HasPrefix(s, scheme+"://")
	return special && !plain && rest != "" && rest[0] != ' '
}

func defaultPort(scheme string) string {
	switch scheme {
	case "http", "ws":
		return "80"
	case "https", "wss":
		return "443"
	}
	return ""
}

func coverURLs(n *contract.Network, s string) Decision {
	urls := urlsIn(s)
	if looseURL(s) || len(urls) > maxURLs {
		return unclearURL()
	}
	for _, text := range urls {
		if d := coverURL(n, text); !d.Allowed() {
			return d
		}
	}
	return Allowing("network.allow")
}

func unclearURL() Decision {
	return Denying(NetworkDenied, "a URL that could be read in two ways", "write it as https://HOST/PATH, with no user name, backslash or space")
}

// coverURL judges the URL with which text starts. A target may read on past a
// space, so what follows one must not be able to change the host or a judged path.
func coverURL(n *contract.Network, text string) Decision {
	text = strings.TrimRightFunc(text, unicode.IsSpace)
	_, authority, _ := strings.Cut(text, "://")
	if end := strings.IndexAny(authority, "/?#"); end >= 0 {
		authority = authority[:end]
	}
	word := text
	if end := strings.IndexFunc(text, unicode.IsSpace); end >= 0 {
		word = text[:end]
	}
	u, err := url.Parse(word)
	if err != nil || strings.ContainsAny(authority, "@%\t\r\n") || strings.Contains(word, `\`) {
		return unclearURL()
	}
	rule, err := contract.ParseRule(strings.TrimSuffix(u.Host, ":"+u.Port()) + ":" + cmp.Or(u.Port(), defaultPort(u.Scheme)))
	e := Endpoint{rule.Host, rule.Port, contract.TCP}
	if err != nil || rule.Wildcard || Inspected(n, e) && (word != text || defaultPort(u.Scheme) == "") {
		return unclearURL()
	}
	request := Request{Method: "GET", Authority: u.Host, Path: cmp.Or(u.RawPath, u.EscapedPath(), "/"), WebSocket: strings.HasPrefix(u.Scheme, "ws")}
	if d := HTTP(n, e, request); d.Allowed() {
		return d
	}
	return Denying(NetworkDenied, "a URL that network.allow does not cover", "add its host under network.allow, with a rule that allows a GET without approval")
}
