package credential

import (
	"path"
	"slices"
	"strings"
)

// A role is what a name says about its value.
type role int

const (
	noRole       role = iota // only a long random value is a credential
	publicRole               // an identifier or digest: only an issuer's token is
	keyRole                  // as often a lookup key or a method: the value must look generated
	secretRole               // a token or secret: anything but a plain word or an identifier
	passwordRole             // any literal value
)

// maxName bounds the work spent on a name. Its end says the most.
const maxName = 96

// words splits a name at punctuation, digits and capitals, into lower case.
func words(name string) []string {
	name = name[max(len(name)-maxName, 0):]
	lower := []byte(name)
	for i, c := range lower {
		if isUpper(c) {
			lower[i] = c | 0x20
		}
	}
	text, list := string(lower), make([]string, 0, 4)
	for i := 0; i < len(name); {
		end := skip(name, i, isUpper)
		if end-i > 2 && isLower(at(name, end)) { // as in APIKey
			end--
		} else {
			end = skip(name, end, isLower)
		}
		if end > i {
			list = append(list, text[i:end])
		}
		i = max(end, i+1)
	}
	return list
}

// qualifiers may follow the word that gives a name its role, as in API_KEY_PROD.
const qualifiers = "prod production staging stage dev development test live old new backup value base b v raw plain primary secondary ro rw"

func roleOf(name string) role {
	if strings.HasPrefix(name, "BUNDLE_") && strings.Count(name, "__") >= 2 && !hasAnyPrefix(name, "BUNDLE_BUILD__ BUNDLE_LOCAL__") { // Bundler's login for a host
		return secretRole
	}
	parts := words(name)
	for len(parts) > 1 && among(parts[len(parts)-1], qualifiers) {
		parts = parts[:len(parts)-1]
	}
	if len(parts) == 0 {
		return noRole
	}
	last, before := parts[len(parts)-1], parts[:len(parts)-1]
	has := func(list string) bool {
		return slices.ContainsFunc(before, func(word string) bool { return among(word, list) })
	}
	switch {
	case hasAnySuffix(last, "password passwd passphrase"), among(last, "pass pwd pw storepass keypass requirepass pgpass dbpass sshpass passwords mnemonic"):
		if has("ask show hide use require allow no forgot reset confirm change enter prompt has first second render") {
			return noRole
		}
		if len(before) == 0 && among(last, "pwd pass") || has("old") && last == "pwd" { // also a command, a folder and a verdict
			return secretRole
		}
		return passwordRole
	case hasAnySuffix(last, "secret secrets"):
		return secretRole
	case has("public publishable pub anon site") && hasAnySuffix(last, "key keys token dsn"), among(last, "pubkey publickey sitekey signingkey"):
		return publicRole
	case hasAnySuffix(last, "token apikey secretkey accesskey privatekey accountkey"), among(last, "credential credentials authorization bearer pat ident apikeys tokens"):
		if has("page next pad eos bos unk sep cls mask continuation cancellation sync") {
			return publicRole
		}
		return secretRole
	case among(last, "key keys"):
		if has("api jwt signing secret access private master encryption app admin auth license subscription account service role shared") {
			return secretRole
		}
		if has("cache sort partition idempotency row foreign host gpg project") {
			return publicRole
		}
		return keyRole
	case last == "data" && has("key"), last == "id" && has("secret"), among(last, "auth cookie sig salt pepper session psk jwt hmac seed code"):
		return keyRole
	case among(last, "id ids uuid guid sid hash sha md digest checksum integrity fingerprint thumbprint commit rev revision ref etag nonce version model "+
		"cert certificate ca bucket arn address lineage tag image audience aud verification"), last == "data" && has("certificate"):
		return publicRole
	}
	return noRole
}

func isName(text string) bool { return text != "" && all(text, isNameByte) }

func isFlag(word string) bool {
	return len(word) > 1 && word[0] == '-' && isName(word) && !isDigit(word[1])
}

func isSetVerb(word string) bool { return among(word, "set config configure") }

// isUserFlag is true of the flags that take user:password.
func isUserFlag(word string) bool { return among(word, "-u --user --proxy-user --auth --creds") }

// passwordOffset returns where the password starts in user:password, or zero.
// A container's user:group is none.
func passwordOffset(pair string) int {
	user, password, ok := strings.Cut(pair, ":")
	if !ok || user == password || all(password, isDigit) || strings.HasPrefix(password, "//") {
		return 0
	}
	return len(user) + 1
}

// passwordFlag returns the short flag that precedes a password, for the few programs that have one.
func passwordFlag(word string) string {
	switch word {
	case "sshpass", "login", "mongo", "mongosh": // as in docker login
		return "-p"
	case "redis-cli":
		return "-a"
	}
	return ""
}

// hasAttachedPassword is true of MySQL's -pPASSWORD.
func hasAttachedPassword(program, arg string) bool {
	return len(arg) > 2 && strings.HasPrefix(arg, "-p") && hasAnyPrefix(path.Base(program), "mysql mariadb")
}

// schemeLength returns the length of the "Bearer " that starts a header's value, or zero.
func schemeLength(value string) int {
	end := skip(value, 0, isLetter)
	if end > 8 || at(value, end) != ' ' || !among(strings.ToLower(value[:end]), "bearer basic token apikey bot") {
		return 0
	}
	return skip(value, end, isBlank)
}
