package credential

import (
	"net/netip"
	"strings"
)

// endsURL is true of the bytes that a URL in text stops at.
func endsURL(c byte) bool { return c <= ' ' || isQuote(c) || c == '<' || c == '>' || c == '\\' }

// inURLs searches the userinfo, path and query of each URL, and the like without a scheme.
func inURLs(text string) (found []Finding) {
	for start := after(text, 0, "://"); start < len(text); {
		next := after(text, start, "://")
		end := skip(text[:next], start, func(c byte) bool { return !endsURL(c) })
		found = append(found, shift(inURL(text[start:end]), start)...)
		start = next
	}
	return append(found, inDSNs(text)...)
}

// splitURL takes what follows "://", and returns where its host starts and ends.
func splitURL(url string) (start, end int) {
	end = until(url, 0, "/")
	// People leave a slash in a password unescaped. Then what follows the colon is no port.
	if colon := strings.IndexByte(url[:end], ':'); colon >= 0 && url[0] != '[' && !strings.ContainsAny(url[:end], "@$") && !isDigit(at(url, colon+1)) {
		if sign := strings.IndexByte(url, '@'); sign >= 0 {
			end = until(url, sign, "/")
		}
	}
	if query := strings.IndexByte(url[:end], '?'); query >= 0 && (strings.Contains(url[:query], "@") || !strings.Contains(url[:query], ":")) {
		end = query
	}
	start = strings.LastIndexByte(url[:end], '@') + 1
	return start, until(url[:end], start, "?#;")
}

// inURL takes what follows "://".
func inURL(url string) (found []Finding) {
	hostStart, hostEnd := splitURL(url)
	host, pathEnd := url[hostStart:hostEnd], until(url, hostEnd, "?#;")
	local := isLocalURL(url)
	if hostStart > 0 && !local {
		user, password, _ := strings.Cut(url[:hostStart-1], ":")
		if isGenerated(user) && len(user) >= 20 && !isExample(user) && !isReference(user) && !strings.Contains(host, "sentry") { // whose key is public
			found = append(found, finding("", url, 0, len(user)))
		}
		if isCredential(passwordRole, password) {
			found = append(found, finding("", url, len(user)+1, hostStart-1))
		}
	}
	hook := containsAny(url[hostStart:pathEnd], "hook mcp ping")
	previous := ""
	for i := hostEnd; i < pathEnd; i++ {
		end := skip(url[:pathEnd], i, isWordByte)
		end = skip(url[:pathEnd], end, func(c byte) bool { return c == '=' && !isAlnum(at(url, end+1)) })
		if segment := url[i:end]; segment != "" {
			if isPathToken(host, previous, segment, hook) {
				found = append(found, finding("", url, i, end))
			}
			previous = segment
		}
		i = end
	}
	for i := pathEnd + 1; i < len(url); {
		end := until(url, i, "&;#?")
		name, value, named := strings.Cut(strings.TrimRight(url[i:end], ").,]"), "=")
		start := i + len(name) + 1
		if !named {
			name, value, start = "", name, i
		}
		r := roleOf(name)
		if strings.HasSuffix(strings.ToLower(name), "signature") {
			r = keyRole
		}
		if (r != passwordRole || !local) && isCredential(r, value) {
			found = append(found, finding(name, url, start, start+len(value)))
		}
		i = end + 1
	}
	return found
}

// isPathToken judges one segment of a URL's path. In the address of a webhook or an MCP server,
// hexadecimal digits and UUIDs are capabilities; elsewhere they name things.
func isPathToken(host, previous, segment string, hook bool) bool {
	switch {
	case len(segment) < 16, isExample(segment), among(previous, "d e folders channel commit blob tree raw accounts ipfs packages status"):
		return false
	case isHexadecimal(segment):
		return len(segment) >= 32 && (hook && !strings.Contains(host, "github") || among(previous, "v2 v3 key token") || roleOf(previous) == secretRole)
	}
	return isUnnamedToken(segment) || hook && all(segment, isAlnum) && isRandom(segment)
}

// isLocalURL takes what follows "://". With no host, or a folder for one, a database's URL means a socket.
func isLocalURL(url string) bool {
	start, end := splitURL(url)
	if _, host, ok := strings.Cut(url[end:], "host="); ok {
		return isLocal(host[:until(host, 0, "&")]) || hasAnyPrefix(host, "/ %2F %2f")
	}
	return start == end || hasAnyPrefix(url[start:end], "%2F %2f") || isLocal(url[start:end])
}

// isLocal reports whether a host, with or without a port, is this machine.
func isLocal(host string) bool {
	if len(host) > 255 {
		return false
	}
	if hasAnyPrefix(host, "/var/run/ /run/") || strings.HasPrefix(host, "/") && strings.HasSuffix(host, ".sock") {
		return true
	}
	if address, ok := strings.CutPrefix(host, "tcp("); ok {
		host = dsnHost(strings.TrimSuffix(address, ")"))
	}
	host = strings.TrimPrefix(strings.ToLower(host), "tcp:")
	if strings.HasPrefix(host, "[") {
		host = host[1:until(host, 0, "]")]
	} else if end := until(host, 0, `:,\`); host != "::1" {
		if strings.Contains(host[end:], ".") { // a list of hosts
			return false
		}
		host = host[:end]
	}
	if host == "localhost" || strings.HasSuffix(host, ".localhost") || host == "(local)" || host == "(localdb)" {
		return true
	}
	if !hasAnyPrefix(host, "127. 0. ::") {
		return false
	}
	address, err := netip.ParseAddr(host)
	return err == nil && (address.IsLoopback() || address.IsUnspecified())
}

// namesLocalHost is true of a host on this machine, or a URL of one.
func namesLocalHost(value string) bool {
	if _, rest, ok := strings.Cut(value, "://"); ok {
		return isLocalURL(rest)
	}
	return isLocal(value)
}
