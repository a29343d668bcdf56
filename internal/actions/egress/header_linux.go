package egress

import (
	"net/http"
	"slices"
	"strings"
)

// hopHeaders speak of one connection, and so stop at the proxy.
var hopHeaders = []string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade", "Http2-Settings",
}

func dropHopHeaders(header http.Header) {
	for _, name := range tokens(header["Connection"]) {
		header.Del(name)
	}
	for _, name := range hopHeaders {
		delete(header, name)
	}
}

// tokens splits a header that is a list, in lower case.
func tokens(values []string) (all []string) {
	for _, value := range values {
		for token := range strings.SplitSeq(value, ",") {
			token = strings.Trim(token, " \t")
			if token != "" {
				all = append(all, strings.ToLower(token))
			}
		}
	}
	return all
}

func hasToken(values []string, token string) bool { return slices.Contains(tokens(values), token) }

// askForReadable keeps a server from answering in a form in which a secret could not be found.
func askForReadable(header http.Header) {
	delete(header, "Sec-Websocket-Extensions")
	delete(header, "Grpc-Accept-Encoding")
	offered := tokens(header["Accept-Encoding"])
	readable := slices.DeleteFunc(slices.Clone(offered), func(offer string) bool {
		name, _, _ := strings.Cut(offer, ";")
		return !canDecode(strings.TrimSpace(name))
	})
	if len(readable) == 0 && len(offered) > 0 {
		readable = []string{"identity"}
	}
	if !slices.Equal(readable, offered) {
		header["Accept-Encoding"] = []string{strings.Join(readable, ", ")}
	}
}
