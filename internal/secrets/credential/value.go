package credential

import (
	"encoding/base64"
	"strings"
)

// maxUnnamed is the length above which random characters with no telling name are data, such as an image.
const maxUnnamed = 512

// isCredential judges a whole value. What lies within a URL or a sentence is for InText.
func isCredential(r role, value string) bool {
	if len(value) < 4 || r == publicRole || r == noRole && len(value) < 20 {
		return false
	}
	if r == noRole {
		return isUnnamedToken(value)
	}
	if isReference(value) || isExample(value) || hasAnyPrefix(value, publicPrefixes) || strings.Contains(value, "://") || isPath(value) {
		return false
	}
	if strings.ContainsAny(value, " \t\n") {
		return r == passwordRole && !containsAny(strings.ToLower(value), "password optional") && !strings.Contains(value, "\n")
	}
	if value[0] == '{' && strings.Contains(value, `":`) {
		return false
	}
	switch {
	case isGenerated(value):
		return true
	case r == keyRole:
		return isBasicAuth(value)
	case isVariableName(value), among(strings.ToLower(value), keywords):
		return false
	case r == passwordRole:
		return true
	case value[0] == '#', strings.Contains(value, "(?"), strings.Contains(value, "]{"): // a colour or a pattern
		return false
	}
	// Under a name such as token, one word or a snake_case identifier names something else.
	if all(value, isNameByte) && !some(value, isDigit) {
		return len(value) >= 12 && !strings.ContainsAny(value, "_.") && !some(value, isUpper) || len(value) >= 24 && !strings.Contains(value, ".")
	}
	return len(value) >= 6 && some(value, isLetter) || len(value) >= 12 && all(value, isDigit)
}

// keywords are the values of switches and schemas, and the defaults that every tutorial has.
const keywords = "true false null none nil undefined empty unset yes allow deny always never auto default required optional enabled disabled " +
	"prompt string text hidden include omit same-origin inherit oauth oauth2 basic bearer token keyring keychain bcrypt argon2 scram-sha-256 " +
	"password passwd pass secret postgres mysql root admin guest test user x-oauth-basic proxypass repopwd"

// isGenerated is true of what no person would type: hexadecimal digits, a UUID or random characters.
func isGenerated(value string) bool {
	return isHexadecimal(value) || len(value) >= 12 && isRandom(value)
}

func isHexadecimal(value string) bool {
	value = strings.TrimPrefix(value, "0x")
	return len(value) >= 16 && all(value, func(c byte) bool { return isHex(c) || c == '-' }) && some(value, isLetter) && some(value, isDigit)
}

// isUnnamedToken judges a value with no help from a name. Hexadecimal is taken for a digest or an identifier.
func isUnnamedToken(value string) bool {
	value = strings.TrimRight(value, "=")
	if len(value) < 20 || len(value) > maxUnnamed || !all(value, isBase64Byte) || value[0] == '/' || value[0] == '-' {
		return false
	}
	if !some(value, isUpper) || !some(value, isLower) {
		// In one case, it must be one piece: names of pods, buckets and builds have random parts too.
		if !all(value, isAlnum) || all(value, isHex) || len(value) < 28 || !some(value, isDigit) {
			return false
		}
	}
	return isRandom(value) && !isHexadecimal(value) && !hasHexadecimalPart(value) && !hasAnyPrefix(value, publicPrefixes) && !isExample(value) &&
		!containsAny(value, "abcdefghijklmnopqrstuvw ABCDEFGHIJKLMNOPQRSTUVW") // an alphabet
}

// hasHexadecimalPart is true of a name that ends in a digest, or a path that has one.
func hasHexadecimalPart(value string) bool {
	run := 0
	for i := range len(value) {
		run++
		if !isHex(value[i]) && value[i] != '-' {
			run = 0
		}
		if run >= 24 {
			return true
		}
	}
	return false
}

// followers lists, for each letter, those that commonly follow it in English words and identifiers.
var followers = [26]string{
	"bcdfgiklmnprstuvwxyz", "aeijlorsuy", "acehiklortuy", "abdegilorsuy", "abcdefgilmnpqrstvwxy", "aefilortuy", "aeghilnoprsu",
	"aeiortuy", "abcdefglmnoprstvxz", "aeosu", "aeisu", "adefilmopstuy", "abeilmopsuy", "acdefgiklnopstuvy",
	"abcdfgijklmnoprstuvwx", "aehiloprstuy", "lu", "acdegiklmnoprstuvy", "acehiklmopqstuwy", "acehilmoprstuwy", "abcdefgilmnprst",
	"aeio", "aehinors", "aceipt", "elmnopst", "aeio",
}

// isRandom counts the neighbouring characters that words seldom have: a letter beside a digit, a
// capital that starts no word, or an unusual pair of letters. Random text has over half of such
// pairs, and identifiers, paths and the names of models have under a quarter.
func isRandom(value string) bool {
	pairs, odd := 0, 0
	for i := 1; i < len(value); i++ {
		a, b := value[i-1], value[i]
		if !isAlnum(a) || !isAlnum(b) {
			continue
		}
		pairs++
		switch {
		case isDigit(a) || isDigit(b):
			if isDigit(a) != isDigit(b) {
				odd++
			}
		case isLower(a) && isUpper(b):
			if c, d := at(value, i+1), at(value, i+2); !isLower(c) || !isLower(d) || !follows(b, c) {
				odd++
			}
		case !follows(a, b):
			odd++
		}
	}
	return odd >= 6 && odd*100 >= pairs*36 && pairs*100 >= len(value)*65
}

func follows(a, b byte) bool { return strings.IndexByte(followers[a|0x20-'a'], b|0x20) >= 0 }

// isReference is true of a value that says where the credential is, or holds it encrypted.
func isReference(value string) bool {
	if containsAny(value, "${ $( {{ #{ %(") || hasAnyPrefix(value, "{env: {file: env: file: env( os.environ process.env ENC[ ENC( encrypted: vault: arn: secretref: !") {
		return value[0] != '!' || strings.Contains(value, " ")
	}
	switch first, last := value[0], value[len(value)-1]; first {
	case '$':
		name := strings.TrimPrefix(value[1:], "env:")
		return all(name, isWordByte) && (!some(name, isLower) || !some(name, isDigit))
	case '%', '@', '`':
		return last == first || len(value) == 2
	case '<':
		return last == '>'
	case '{':
		return last == '}' && all(value[1:len(value)-1], isNameByte)
	case '[':
		return last == ']'
	}
	return false
}

// isExample is true of what documentation and templates put where a credential will go.
func isExample(value string) bool {
	lower := strings.ToLower(value)
	return containsAny(lower, "example xxxxx **** ... … changeme change-me change_me changeit change-this change_this placeholder redacted "+
		"your- your_ yourapi yourtoken yourpass yoursecret replace-me replace_me replaceme replace-with replace_with -here _here not-needed cordon-removed 00000000") ||
		hasAnyPrefix(lower, "dummy todo") || strings.Trim(lower, lower[:min(len(lower), 1)]) == ""
}

func isPath(value string) bool {
	if hasAnyPrefix(value, `./ ../ ~/ C:\ .\`) || hasAnySuffix(value, ".json .pem .key .txt .p12 .p8 .jks .yaml .yml .env .crt .sh .gpg") {
		return true
	}
	return value[0] == '/' && !strings.ContainsAny(value, "+=") && !isRandom(value)
}

// isVariableName is true of API_TOKEN, as in a setting that names the variable to read.
func isVariableName(value string) bool {
	return isUpper(at(value, 0)) && strings.Contains(value, "_") && !isDigit(value[len(value)-1]) &&
		all(value, func(c byte) bool { return isUpper(c) || isDigit(c) || c == '_' })
}

// isBasicAuth is true of user:password in base64.
func isBasicAuth(value string) bool {
	pair, err := base64.StdEncoding.DecodeString(value)
	return err == nil && len(pair) >= 5 && strings.Contains(string(pair), ":") && all(string(pair), func(c byte) bool { return ' ' <= c && c <= '~' })
}
