package credential

import "strings"

// dsnMark follows the password in the form of Go's MySQL driver, user:password@tcp(host)/database.
const dsnMark = "@tcp("

// inDSNs finds the passwords before dsnMark.
func inDSNs(text string) (found []Finding) {
	for from := 0; from < len(text); {
		start, end, host := dsnAfter(text, from)
		if !isLocal(host) && isCredential(passwordRole, text[start:end]) {
			found = append(found, finding("", text, start, end))
		}
		from = end + len(dsnMark)
	}
	return found
}

// dsnAfter returns where the next password before dsnMark is, and its host. With none, both offsets are the text's length.
func dsnAfter(text string, from int) (start, end int, host string) {
	n := strings.Index(text[from:], dsnMark)
	if n < 0 {
		return len(text), len(text), ""
	}
	end = from + n
	start = end
	for start > from && !endsURL(text[start-1]) {
		start--
	}
	if scheme := strings.Index(text[start:end], "://"); scheme >= 0 {
		start += scheme + len("://")
	}
	address := text[end+len(dsnMark):]
	return after(text[:end], start, ":"), end, dsnHost(address[:until(address, 0, ")@")])
}

// dsnHost fills in the driver's default.
func dsnHost(address string) string {
	if address == "" || address[0] == ':' && isDigit(at(address, 1)) {
		return "localhost"
	}
	return address
}

// pairValue returns the value of the first of some keys in a connection string of libpq, ADO or ODBC.
func pairValue(line, keys string) string {
	for sign := until(line, 0, "="); sign < len(line); sign = until(line, sign+1, "=") {
		start := sign
		for start > 0 && isWordByte(line[start-1]) {
			start--
		}
		if among(strings.ToLower(line[start:sign]), keys) {
			start = skip(line, sign+1, isQuote)
			return line[start:until(line, start, " ;\"'\r\n")]
		}
	}
	return ""
}

// pairsHost returns the host of a connection string such as "host=db password=x", and whether it is this machine.
func pairsHost(line string) (host string, local bool) {
	host = pairValue(line, "host hostaddr server")
	if host == "" && containsAny(line, "Source= SOURCE=") { // ADO's Data Source, and not a mount's source
		host = pairValue(line, "source")
	}
	return host, isLocal(host) || host == "." || hasAnyPrefix(host, `/ .\`) && !strings.HasPrefix(host, "//")
}

// asPair makes a password in a connection string a literal, whatever it looks like. A call's
// keyword arguments, as in connect(host=h, password=p), have a comma or a bracket beside them.
func (a *assignment) asPair(line string, name int) {
	if a.role != passwordRole && !strings.EqualFold(a.name, "pwd") || at(line, name+len(a.name)) != '=' {
		return
	}
	if before := at(line, trimEnd(line, 0, name)-1); before == ',' || before == '(' || a.start > name+len(a.name)+len(`=\"`) || isBlank(at(line, a.start-1)) {
		return
	}
	a.role, a.literal = passwordRole, true
	if !a.quoted {
		a.end = skip(line, a.end, func(c byte) bool { return !endsURL(c) && c != ';' })
	}
}

// login returns the password and the host of a URL or a connection string, and whether the host is this machine.
func login(value string) (password, host string, local bool) {
	if start, end, host := dsnAfter(value, 0); end > start {
		return value[start:end], host, isLocal(host)
	}
	if _, url, ok := strings.Cut(value, "://"); ok {
		start, end := splitURL(url)
		_, password, _ = strings.Cut(url[:max(start-1, 0)], ":")
		return password, url[start:end], isLocalURL(url)
	}
	host, local = pairsHost(value)
	return pairValue(value, "password pwd"), host, local
}

// variableIn returns NAME for a text that starts with $NAME or ${NAME}, and otherwise "".
func variableIn(text string) string {
	if at(text, 0) != '$' {
		return ""
	}
	name := strings.TrimPrefix(text[1:], "{")
	return name[:skip(name, 0, isWordByte)]
}
