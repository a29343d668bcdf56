package credential

import (
	"encoding/base64"
	"strings"
)

// issuers lists the prefixes of well-known tokens, each before any that it starts with,
// with the fewest characters that follow and the punctuation that they may include.
var issuers = [...]struct {
	kind     string
	prefixes []string
	least    int
	extra    string
}{
	{"an API key", []string{"sk-ant-api03-", "sk-ant-oat01-", "sk-ant-ort01-", "sk-ant-", "sk-proj-", "sk-svcacct-", "sk-or-v1-"}, 12, ""},
	{"an API key", []string{"sk-", "gsk_", "xai-", "pplx-", "hf_", "r8_", "tvly-", "lsv2_"}, 16, ""},
	{"a Stripe key", []string{"sk_live_", "sk_test_", "rk_live_", "rk_test_"}, 8, ""},
	{"a Stripe key", []string{"whsec_"}, 8, "+/="},
	{"a GitHub token", []string{"ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"}, 12, ""},
	{"a GitLab token", []string{"glpat-", "gldt-", "glrt-", "glptt-"}, 12, "."},
	{"a Slack token", []string{"xoxb-", "xoxp-", "xoxa-", "xoxc-", "xoxe-", "xoxr-", "xoxs-", "xapp-"}, 10, ""},
	{"an AWS key", []string{"AKIA", "ASIA"}, 16, ""},
	{"a Google key", []string{"AIza", "GOCSPX-", "1//0"}, 20, ""},
	{"a Google token", []string{"ya29."}, 16, "."},
	{"a registry's token", []string{"npm_", "pypi-", "rubygems_", "dckr_pat_", "AKCp"}, 20, ""},
	{"a service's token", []string{
		"ntn_", "lin_api_", "figd_", "PMAK-", "sbp_", "sb_secret_", "sntryu_", "glsa_", "dop_v1_", "dapi", "shpat_", "hvs.", "tskey-", "AGE-SECRET-KEY-",
	}, 20, ""},
	{"a service's token", []string{"ATATT", "sntrys_"}, 24, "+/="},
	{"a service's token", []string{"SG.", "dp.st."}, 32, "."},
	{"a JSON Web Token", []string{"eyJ"}, 12, "."},
}

// issuerOf returns the index in issuers of the prefix that text starts with, and that prefix.
func issuerOf(text string) (int, string) {
	if len(text) < 12 {
		return 0, ""
	}
	for i := range issuers {
		for _, prefix := range issuers[i].prefixes {
			if text[0] == prefix[0] && text[1] == prefix[1] && strings.HasPrefix(text, prefix) {
				return i, prefix
			}
		}
	}
	return 0, ""
}

// publicPrefixes start values that look random and are meant to be seen: publishable keys,
// identifiers of objects, integrity hashes, public keys and certificates.
const publicPrefixes = "pk_ pk. pk- phc_ sb_publishable_ price_ prod_ acct_ cus_ sub_ org- org_ proj_ prj_ team_ user_ asst_ vs_ file- msg_ toolu_ call_ req_ " +
	"chatcmpl- sha1- sha256- sha384- sha512- age1 MCowBQYDK2Vw MFkwEwYHKoZI MIIBIjANBgkq AAAAB3Nza AAAAC3Nza AAAAE2Vj LS0tLS1CRUdJTiBDRVJU LS0tLS1CRUdJTiBQVUJM"

// issuedToken returns the length of the issuer's prefix that text starts with, and where its token
// ends. With no token there, the prefix is zero and end is how much of the text need not be read again.
func issuedToken(text string) (prefix, end int) {
	i, mark := issuerOf(text)
	if mark == "" {
		return 0, 0
	}
	issuer := &issuers[i]
	end = skip(text, len(mark), func(c byte) bool { return isWordByte(c) || strings.IndexByte(issuer.extra, c) >= 0 })
	body := strings.TrimRight(text[len(mark):end], ".")
	// A short prefix also starts ordinary names, such as npm_config_registry and sk-learn-0.24.
	distinct := len(mark) > 5 || issuer.least <= 12
	switch {
	case len(body) < issuer.least, isExample(body), mark == "eyJ" && !isPrivateJWT(text[:end]):
	case isGenerated(body), distinct && (some(body, isDigit) || some(body, isUpper)), hasLongMixedPart(body),
		isUpper(text[1]) && all(body, isAlnum) && (some(body, isDigit) || len(body) == issuer.least):
		return len(mark), len(mark) + len(body)
	}
	return 0, end
}

// hasLongMixedPart is true if ten letters and digits, with a digit among them, follow each other.
func hasLongMixedPart(body string) bool {
	for i := 0; i < len(body); i++ {
		end := skip(body, i, isAlnum)
		if end-i >= 10 && some(body[i:end], isDigit) {
			return true
		}
		i = end
	}
	return false
}

// isPrivateJWT is true of a signed token, but for the anonymous key that Supabase has apps publish.
func isPrivateJWT(token string) bool {
	_, rest, _ := strings.Cut(token, ".")
	payload, _, signed := strings.Cut(rest, ".")
	claims, _ := base64.RawURLEncoding.DecodeString(payload) // what does not decode claims nothing
	return signed && !strings.Contains(string(claims), `"role":"anon"`)
}

func issuerPrefix(value string) int {
	prefix, _ := issuedToken(value)
	return prefix
}

func issuedTokens(text string) (found []Finding) {
	for i := 0; i < len(text); {
		if !isAlnum(text[i]) {
			i += separatorLength(text, i)
			continue
		}
		prefix, end := issuedToken(text[i:])
		if prefix > 0 {
			found = append(found, Finding{Start: i, End: i + end, Prefix: prefix})
		}
		i = skip(text, i+end, isWordByte)
	}
	return found
}

// separatorLength returns the length of the byte at i, or of the escape such as \n or %20 that starts there.
func separatorLength(text string, i int) int {
	switch next := at(text, i+1); {
	case text[i] == '\\' && next == 'u' && i+6 <= len(text) && all(text[i+2:i+6], isHex):
		return 6
	case text[i] == '\\' && next != 0 && strings.IndexByte(`bfnrt/\`, next) >= 0:
		return 2
	case text[i] == '%' && isDigit(next) && isHex(at(text, i+2)):
		return 3
	}
	return 1
}

const pemBegin = "-----BEGIN "

// inPrivateKeys finds each line of a private key's body, whether the lines end in newlines or in \n.
func inPrivateKeys(text string) (found []Finding) {
	for i := after(text, 0, pemBegin); i < len(text); i = after(text, i, pemBegin) {
		label := text[i:skip(text, i, func(c byte) bool { return isUpper(c) || isDigit(c) || c == ' ' })]
		if !strings.Contains(label, "PRIVATE KEY") {
			continue
		}
		const maxGap = 256 // more text than this between lines is no key, but a program that reads one
		i = skip(text, i+len(label), func(c byte) bool { return c == '-' })
		for first, last := len(found), i; i < len(text) && i-last < maxGap && !strings.HasPrefix(text[i:], "-----"); {
			end := skip(text, i, func(c byte) bool { return isAlnum(c) || c == '+' || c == '/' || c == '=' })
			switch size := end - i; {
			case size == 0:
				end += separatorLength(text, i)
			case size >= 40, size >= 16 && isRandom(text[i:end]), (size >= 8 || len(found) > first) && endsKey(text, end):
				found, last = append(found, Finding{Start: i, End: end}), end
			}
			i = end
		}
	}
	return found
}

// endsKey reports whether a key's closing line follows i.
func endsKey(text string, i int) bool {
	for i < len(text) && (isSpace(text[i]) || text[i] == '\\') {
		i += separatorLength(text, i)
	}
	return strings.HasPrefix(text[i:], "-----END")
}
