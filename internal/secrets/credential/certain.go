package credential

import "slices"

// Certain searches a file of any kind, in which a random string may be data. It finds only
// what can be nothing else: an issuer's token, a private key, and the password in a URL.
func Certain(text string) []Finding {
	passwords := slices.DeleteFunc(inURLs(text), func(f Finding) bool { return f.End == len(text) || text[f.End] != '@' })
	return merge(slices.Concat(inPrivateKeys(text), issuedTokens(text), passwords))
}
