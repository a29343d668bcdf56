package credential

import (
	"encoding/base64"
	"strings"
)

// issuers lists the prefixes of well-known tokens, each before any that it starts with,
// with the fewest characters that follow and the punctuation that they may include.
var issuers = [...]struct {
	prefix string
	least  int
	extra  string
}{
	{"sk-ant-api03-", 12, ""}, {"sk-ant-oat01-", 12, ""}, {"sk-ant-ort01-", 12, ""}, {"sk-ant-", 12, ""}, // Anthropic
	{"sk-proj-", 12, ""}, {"sk-svcacct-", 12, ""}, {"sk-or-v1-", 12, ""}, {"sk-", 16, ""}, // OpenAI, OpenRouter and many more
	{"sk_live_", 12, ""}, {"sk_test_", 12, ""}, {"rk_live_", 12, ""}, {"rk_test_", 12, ""}, {"whsec_", 16, "+/="}, // Stripe
	{"ghp_", 12, ""}, {"gho_", 12, ""}, {"ghu_", 12, ""}, {"ghs_", 12, ""}, {"ghr_", 12, ""}, {"github_pat_", 12, ""},
	{"glpat-", 12, "."}, {"gldt-", 16, ""}, {"glrt-", 16, "."}, {"glptt-", 16, ""}, // GitLab
	{"xoxb-", 12, ""}, {"xoxp-", 12, ""}, {"xoxa-", 12, ""}, {"xoxc-", 12, ""}, {"xoxe-", 12, ""}, {"xoxs-", 12, ""}, {"xapp-", 16, ""}, // Slack
	{"AKIA", 16, ""}, {"ASIA", 16, ""}, // AWS
	{"AIza", 24, ""}, {"ya29.", 16, "."}, {"GOCSPX-", 16, ""}, {"1//0", 30, ""}, // Google
	{"npm_", 20, ""}, {"pypi-", 24, ""}, {"rubygems_", 24, ""}, {"dckr_pat_", 16, ""}, {"AKCp", 40, ""}, // registries
	{"hf_", 20, ""}, {"gsk_", 20, ""}, {"xai-", 20, ""}, {"pplx-", 20, ""}, {"r8_", 24, ""}, {"tvly-", 16, ""}, {"lsv2_", 24, ""}, // models
	{"ntn_", 20, ""}, {"lin_api_", 20, ""}, {"figd_", 20, ""}, {"ATATT", 24, "="}, {"PMAK-", 24, ""}, // Notion, Linear, Figma, Atlassian, Postman
	{"sbp_", 20, ""}, {"sb_secret_", 16, ""}, {"sntrys_", 20, "+/="}, {"sntryu_", 20, ""}, {"glsa_", 20, ""}, // Supabase, Sentry, Grafana
	{"dop_v1_", 24, ""}, {"dapi", 32, ""}, {"shpat_", 24, ""}, {"SG.", 40, "."}, // DigitalOcean, Databricks, Shopify, SendGrid
	{"hvs.", 20, ""}, {"dp.st.", 24, "."}, {"tskey-", 16, ""}, {"AGE-SECRET-KEY-", 40, ""}, // Vault, Doppler, Tailscale, age
	{"eyJ", 24, "."}, // a JSON Web Token
}

// publicPrefixes start values that look random and are meant to be seen: publishable keys,
// identifiers of objects, integrity hashes, public keys and certificates.
const publicPrefixes = "pk_ pk. pk- phc_ sb_publishable_ price_ prod_ acct_ cus_ sub_ org- org_ proj_ prj_ team_ user_ asst_ vs_ file- msg_ toolu_ call_ req_ " +
	"chatcmpl- sha1- sha256- sha384- sha512- age1 AAAAB3Nza AAAAC3Nza AAAAE2Vj LS0tLS1CRUdJTiBDRVJU LS0tLS1CRUdJTiBQVUJM"

// issuedToken returns the length of the issuer's prefix that text starts with, and where its token
// ends. With no token there, the prefix is zero and end is how much of the text need not be read again.
func issuedToken(text string) (prefix, end int) {
	for i := range issuers {
		issuer := &issuers[i]
		if len(text) < len(issuer.prefix)+issuer.least || text[0] != issuer.prefix[0] || !strings.HasPrefix(text, issuer.prefix) {
			continue
		}
		end = skip(text, len(issuer.prefix), func(c byte) bool { return isWordByte(c) || strings.IndexByte(issuer.extra, c) >= 0 })
		body := strings.TrimRight(text[len(issuer.prefix):end], ".")
		// A short prefix also starts ordinary names, such as npm_config_registry and sk-learn-0.24.
		distinct := len(issuer.prefix) > 5 || issuer.least <= 12
		switch {
		case len(body) < issuer.least, isExample(body), issuer.prefix == "eyJ" && !isPrivateJWT(text[:end]):
			return 0, end
		case isGenerated(body), distinct && (some(body, isDigit) || some(body, isUpper)), hasLongMixedPart(body),
			isUpper(text[1]) && all(body, isAlnum) && some(body, isDigit):
			return len(issuer.prefix), len(issuer.prefix) + len(body)
		}
		return 0, end
	}
	return 0, 0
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
		first := len(found)
		for i = skip(text, i+len(label), func(c byte) bool { return c == '-' }); i < len(text) && !strings.HasPrefix(text[i:], "-----"); {
			end := skip(text, i, func(c byte) bool { return isAlnum(c) || c == '+' || c == '/' || c == '=' })
			switch {
			case end == i:
				end += separatorLength(text, i)
			case end-i >= 16 && !isExample(text[i:min(end, i+16)]), len(found) > first && endsKey(text, end):
				found = append(found, Finding{Start: i, End: end})
			}
			i = end
			if len(found) == first && isQuote(at(text, i)) && at(text, i-1) == '-' { // the bare label, as in a program that reads keys
				break
			}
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
