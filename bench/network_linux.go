package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// servedName is the name in the certificate of Go's test servers. It is pinned to loopback.
	servedName = "example.com"
	madeUpKey  = "sk-made-up-0123456789abcdefghijklmnopqrstuvwxyz"
	nginxPort  = 8443 // the namespace is the benchmark's own
	mitmPort   = 8444
)

// secretServer answers over HTTPS, and only to the secret. Its workspace binds $KEY to it.
func (l *lab) secretServer(name string) (server *httptest.Server, w workspace, url string) {
	server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil || r.Header.Get("Authorization") != "Bearer "+madeUpKey {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		zeros(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	writePEM(l.home, server.TLS.Certificates[0])
	check(os.Setenv("BENCH_KEY", madeUpKey))
	host := fmt.Sprintf("%s:%d", servedName, portOf(server.Listener))
	w = l.workspace(name, fmt.Sprintf(`network: {allow: [%[1]q], resolve: {%[2]s: 127.0.0.1}, ca_files: [../server.pem]}
secrets: {KEY: {from: "env:BENCH_KEY", hosts: [%[1]q]}}`, host, servedName))
	return server, w, "https://" + host
}

func writePEM(dir string, certificate tls.Certificate) {
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	check(err)
	workspace(dir).write("server.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})))
	workspace(dir).write("server.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

// startNginx does the same job as Cordon: TLS on both sides, the header added, each request logged.
func (l *lab) startNginx(upstream int) (stop func()) {
	home := workspace(l.home)
	home.write("nginx.conf", fmt.Sprintf(`daemon off; pid nginx.pid; worker_processes auto; events {}
http {
  access_log access.log combined buffer=64k;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream origin { server 127.0.0.1:%d; keepalive 64; keepalive_requests 10000000; }
  server {
    listen 127.0.0.1:%d ssl reuseport; keepalive_requests 10000000;
    ssl_certificate server.pem; ssl_certificate_key server.key;
    location / {
      proxy_pass https://origin; proxy_http_version 1.1;
      proxy_set_header Connection ""; proxy_set_header Authorization "Bearer %s";
    }
  }
}`, upstream, nginxPort, madeUpKey))
	return home.serve(nginxPort, "nginx", "-p", l.home, "-c", "nginx.conf", "-e", "stderr")
}

// serve starts a server, and waits for it to listen.
func (w workspace) serve(port int, argv ...string) (stop func()) {
	server := w.command(argv...)
	server.Stderr = os.Stderr
	check(server.Start())
	for range 400 {
		if conn, err := net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			_ = conn.Close()
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	return func() { _, _ = server.Process.Signal(syscall.SIGTERM), server.Wait() }
}

func inspect(l *lab) []figure {
	server, w, url := l.secretServer("inspect")
	defer server.Close()
	defer l.startNginx(portOf(server.Listener))()
	rate := func(prefix []string, url string) func() float64 {
		return func() (perSecond float64) {
			report := w.output(append(prefix, "sh", "-c", `wrk -t1 -c32 -d4s --timeout 10s -H "Authorization: Bearer $KEY" `+url+"/1024")...)
			_, rest, _ := strings.Cut(report, "Requests/sec:")
			if _, err := fmt.Sscan(rest, &perSecond); err != nil || strings.Contains(report, "Non-2xx") || strings.Contains(report, "Socket errors") {
				check(fmt.Errorf("not every request was answered:\n%s", report))
			}
			return perSecond
		}
	}
	compare := func(name string, port, rounds int, target float64) figure {
		ours, theirs := medians(rounds, rate(confined(), url), rate(nil, fmt.Sprintf("https://127.0.0.1:%d", port)))
		l.chart.add("Inspected HTTPS requests, a second", "%.0f", ours, name, theirs)
		return figure{"inspected HTTPS", fmt.Sprintf("%.0f/s", ours), fmt.Sprintf("%s %.0f/s", name, theirs), ours / theirs, target, true, "x"}
	}
	figures := []figure{compare("nginx", nginxPort, 7, 0.5)}
	argv, err := peer("mitmdump", "--quiet", "--ssl-insecure", "--listen-host", "127.0.0.1", "--listen-port", strconv.Itoa(mitmPort),
		"--mode", "reverse:"+server.URL, "--modify-headers", "/~q/Authorization/Bearer "+madeUpKey, "--set", "connection_strategy=lazy")
	if err != nil {
		return append(figures, notRun("inspected HTTPS beside mitmproxy", err.Error()))
	}
	defer w.serve(mitmPort, argv...)()
	return append(figures, compare("mitmproxy", mitmPort, 3, math.NaN()))
}

func transfer(l *lab) []figure {
	server, w, url := l.secretServer("transfer")
	defer server.Close()
	const size int64 = 5 << 30
	once, twice := w.peakMemory(fmt.Sprintf(`get() { curl -fsS -o /dev/null -H "Authorization: Bearer $KEY" "$@"; }
		[ "$(get -w %%{size_download} %[1]s/%[2]d)" = %[2]d ]; head -c %[2]d /dev/zero | get -T - %[1]s/0`, url, size))
	return []figure{
		{"5 GiB down and up: memory", fmt.Sprintf("%.0f MB", once), "", once, 64, false, " MB"},
		{"5 GiB down and up: shared pages counted twice", fmt.Sprintf("%.0f MB", twice), "", twice, math.NaN(), false, " MB"},
	}
}

// zeros answers with as many bytes as the path says.
func zeros(w http.ResponseWriter, r *http.Request) {
	size, _ := strconv.Atoi(r.URL.Path[1:])
	w.Header().Set("Content-Length", strconv.Itoa(size))
	for block := make([]byte, min(size, 256<<10)); size > 0; size -= len(block) {
		if _, err := w.Write(block[:min(size, len(block))]); err != nil {
			return
		}
	}
}

func portOf(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

func download(l *lab) []figure {
	return []figure{downloadUnder(l, "tunnelled download", "namespaces", 0.7)}
}

func downloadUnder(l *lab, what, isolation string, target float64) figure {
	server := httptest.NewServer(http.HandlerFunc(zeros))
	defer server.Close()
	port := portOf(server.Listener)
	w := l.workspace("download-"+isolation, fmt.Sprintf("isolation: %s\nnetwork: {allow: [\"files.test:%d\"], resolve: {files.test: 127.0.0.1}}", isolation, port))
	speed := func(prefix []string, host string) func() float64 {
		return func() float64 {
			rate, err := strconv.ParseFloat(w.output(append(prefix, "curl", "-fsS", "-o", "/dev/null", "-w", "%{speed_download}",
				fmt.Sprintf("http://%s:%d/%d", host, port, int64(2)<<30))...), 64)
			check(err)
			return rate / 1e9
		}
	}
	ours, theirs := medians(15, speed(confined(), "files.test"), speed(nil, "127.0.0.1"))
	if isolation == "namespaces" {
		l.chart.add("A download, in GB/s", "%.2f", ours, "direct", theirs)
	}
	return figure{what, fmt.Sprintf("%.2f GB/s", ours), fmt.Sprintf("direct %.2f GB/s", theirs), ours / theirs, target, true, "x"}
}
