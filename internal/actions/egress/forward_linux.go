package egress

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const (
	maxHead    = 256 << 10
	tunnelOpen = "HTTP/1.1 200 OK\r\n\r\n"
)

// ServeForward serves an HTTP proxy, for a host that cannot redirect
// connections. It reads no more of a request than where it is going.
func (p *Proxy) ServeForward(listener *net.TCPListener) { p.serve(listener, p.forward) }

func (p *Proxy) forward(client *net.TCPConn) {
	reader := bufio.NewReader(io.LimitReader(client, maxHead))
	request, err := http.ReadRequest(reader)
	var e policy.Endpoint
	if err == nil {
		e, err = p.forwardTarget(request)
	}
	if err != nil {
		writeRefusal(client, http.StatusBadRequest, policy.Denying(policy.InvalidRequest, "not a proxy request: "+err.Error(), ""))
		return
	}
	if decision, refused := p.awaitListing(client, e); refused {
		writeRefusal(client, http.StatusForbidden, decision)
		return
	}
	early, _ := reader.Peek(reader.Buffered())
	s := &stream{route: p.route(e), client: client}
	if request.Method != http.MethodConnect {
		s.opening = &opening{data: append(originForm(request), early...)}
	} else if len(early) > 0 {
		o := readOpening(bytes.Clone(early), client)
		s.opening = &o
	}
	if p.inspects(e) && p.connection(e).Decide().Allowed() { // the hello, which the gate judges, comes only after the answer
		if request.Method == http.MethodConnect {
			_, _ = io.WriteString(client, tunnelOpen)
		}
		s.inspect()
		return
	}
	switch decision, err := s.connect(); {
	case !decision.Allowed():
		writeRefusal(client, http.StatusForbidden, decision)
	case err != nil:
		writeRefusal(client, http.StatusBadGateway, policy.Denying(policy.Unavailable, err.Error(), ""))
	default:
		if request.Method == http.MethodConnect {
			_, _ = io.WriteString(client, tunnelOpen)
		}
		s.relay()
	}
}

func (p *Proxy) forwardTarget(request *http.Request) (e policy.Endpoint, err error) {
	port := request.URL.Port()
	if port == "" && request.URL.Scheme == "http" {
		port = "80"
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return e, fmt.Errorf("no host and port in %q", request.URL.Host)
	}
	e = policy.Endpoint{Port: uint16(number), Protocol: contract.TCP}
	if addr, err := netip.ParseAddr(request.URL.Hostname()); err == nil {
		e.Host = p.names.host(addr) // the client may have looked the name up itself
		return e, nil
	}
	e.Host, err = contract.ParseHost(request.URL.Hostname())
	return e, err
}

// originForm is the head of a request as its server expects it. The connection
// ends after it, because the client's next request may be for another host.
func originForm(request *http.Request) []byte {
	header := request.Header.Clone()
	header.Del("Proxy-Connection")
	header.Del("Proxy-Authorization")
	if header.Get("Upgrade") == "" {
		header.Set("Connection", "close")
	}
	for _, encoding := range request.TransferEncoding {
		header.Add("Transfer-Encoding", encoding)
	}
	head := bytes.NewBuffer(fmt.Appendf(nil, "%s %s %s\r\nHost: %s\r\n", request.Method, request.URL.RequestURI(), request.Proto, request.Host))
	_ = header.Write(head)
	return append(head.Bytes(), "\r\n"...)
}

// refusalBody tells an agent why.
func refusalBody(d policy.Decision) []byte {
	body, _ := json.Marshal(struct {
		By      string      `json:"refused_by"`
		Code    policy.Code `json:"code"`
		Message string      `json:"message"`
		Fix     string      `json:"fix,omitempty"`
	}{"cordon", d.Code, d.Reason, d.Fix})
	return append(body, '\n')
}

func writeRefusal(client io.Writer, status int, d policy.Decision) {
	body := refusalBody(d)
	_, _ = fmt.Fprintf(client, "HTTP/1.1 %d %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		status, http.StatusText(status), len(body), body)
}
