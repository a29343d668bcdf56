package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// growth is how much dearer a unit of work may be at ten times the size. Sorting and caches account for some.
const growth = 1.5

// A note takes what one step cost: seconds, and the peak of memory in MB.
type note func(step string, seconds, memory float64)

// scale does each job at a size that is large already, and at ten times that.
func scale(l *lab) (figures []figure) {
	for _, job := range []struct {
		unit string
		size int
		do   func(l *lab, name string, size int, took note)
	}{
		{"file", 2_000, scaleTree},
		{"event", 10_000, scaleLog},
		{"byte", 300_000, scaleCall},
		{"byte", 50_000_000, scaleBody},
		{"entry", 30, scaleContract},
	} {
		small := map[string][2]float64{}
		job.do(l, fmt.Sprint("scale-", len(figures), "-small"), job.size, func(step string, seconds, memory float64) { small[step] = [2]float64{seconds, memory} })
		job.do(l, fmt.Sprint("scale-", len(figures), "-large"), 10*job.size, func(step string, seconds, memory float64) {
			for i, m := range []struct {
				what, format string
				large        float64
			}{{"time", "%.2f s for %d", seconds}, {"memory", "%.0f MB for %d", memory}} {
				figures = append(figures, figure{what: fmt.Sprintf("%s at 10x: %s per %s", step, m.what, job.unit),
					cordon: fmt.Sprintf(m.format, m.large, 10*job.size), peer: fmt.Sprintf(m.format, small[step][i], job.size),
					value: m.large / small[step][i] / 10, target: growth, unit: "x"})
			}
		})
	}
	return figures
}

func (took note) command(step string, w workspace, argv ...string) {
	seconds, memory := w.cost(argv...)
	took(step, seconds, memory)
}

// scaleTree changes a third of the files, deletes a third and adds a third.
func scaleTree(l *lab, name string, files int, took note) {
	w := l.workspace(name, "")
	for i := range files / 3 {
		w.write(fmt.Sprintf("changed/%d/%d", i/100, i), fmt.Sprintln("kept", i))
		w.write(fmt.Sprintf("gone/%d/%d", i/100, i), fmt.Sprintln("gone", i))
	}
	w.output("sync", "-f", ".")
	took.command("run", w, confined("sh", "-ec", `rm -r gone; for f in changed/*/*; do echo more >>$f; done; cp -r changed added`)...)
	took.command("diff", w, "sh", "-c", "exec cordon diff last >/dev/null")
	took.command("apply", w, "cordon", "apply", "last")
	took.command("undo", w, "cordon", "undo", "last")
}

func scaleLog(l *lab, name string, events int, took note) {
	w, id := l.workspace(name, ""), storeRun(events)
	w.write("host.pem", w.output("cordon", "key", "public"))
	took.command("log", w, "sh", "-c", "exec cordon log $0 >/dev/null", id)
	took.command("proof export", w, "cordon", "proof", "export", id, "-o", "proof")
	took.command("proof verify", w, "cordon", "proof", "verify", "proof", "--key", "host.pem")
}

func scaleBody(l *lab, name string, size int, took note) {
	server, w, url := l.secretServer(name)
	defer server.Close()
	took.command("inspected upload", w, confined("sh", "-ec", fmt.Sprintf(`head -c %d /dev/zero | curl -sf -T - -H "Authorization: Bearer $KEY" %s/0`, size, url))...)
}

// scaleContract has as many hosts, request rules and tools as it has entries.
func scaleContract(l *lab, name string, entries int, took note) {
	var allow, tools strings.Builder
	for i := range entries {
		fmt.Fprintf(&allow, "h%d.test, {host: api.test, paths: [/p%[1]d/*]}, ", i)
		fmt.Fprintf(&tools, "t%d: {target: api, request: POST /t%[1]d, input: {type: object, properties: {n: {type: integer}}}, allow: args.n > %[1]d}, ", i)
	}
	w := l.workspace(name, fmt.Sprintf("network: {allow: [%s]}\ntargets: {api: {http: {url: \"http://127.0.0.1:9\"}, environment: sandbox}}\ntools: {%s}", &allow, &tools))
	took.command("contract check", w, "cordon", "check")
	took.command("contract run", w, confined("true")...)
}

// scaleCall has a gateway pass on ten calls whose arguments are objects of many keys.
func scaleCall(l *lab, name string, size int, took note) {
	target := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer target.Close()
	w := l.workspace(name, fmt.Sprintf(`targets: {api: {http: {url: %q}, environment: sandbox}}
tools: {put: {target: api, request: POST /, approve: false, input: {type: object, properties: {data: {type: object}}}}}`, target.URL))
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // as in cost
	serve := w.command("cordon", "serve", "-c", "cordon.yaml", "--listen", "127.0.0.1:0")
	said, err := serve.StderrPipe()
	check(err)
	check(serve.Start())
	defer func() { _ = serve.Process.Kill() }()
	url := ""
	for lines := bufio.NewScanner(said); url == "" && lines.Scan(); {
		url = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(lines.Text())
	}
	go func() { _, _ = io.Copy(io.Discard, said) }()
	var data strings.Builder
	for data.Len() < size {
		fmt.Fprintf(&data, `"key %d": "some words of text", `, data.Len())
	}
	client := http.Client{Transport: door{token: strings.TrimSpace(w.output("cordon", "grant", "--actor", "bench")), transport: &http.Transport{}}}
	began := time.Now()
	for i := range 10 {
		answer, err := client.Post(url+"/v1/actions", "application/json",
			strings.NewReader(fmt.Sprintf(`{"tool": "put", "idempotency_key": "%s-%d", "args": {"data": {%s"last": 0}}}`, name, i, &data)))
		check(err)
		text, _ := io.ReadAll(answer.Body)
		check(answer.Body.Close())
		if answer.StatusCode != http.StatusOK {
			check(fmt.Errorf("a large call got %s: %.300s", answer.Status, text))
		}
	}
	seconds := time.Since(began).Seconds()
	check(serve.Process.Signal(syscall.SIGTERM))
	check(serve.Wait())
	took("tool call", seconds, float64(serve.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)*1024/1e6)
}
