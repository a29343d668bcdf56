package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

var bubblewrap = []string{"bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "true"}

func milliseconds(seconds float64) string { return fmt.Sprintf("%.1f ms", seconds*1000) }

// rested lets the kernel finish tearing down the last sandbox, so that neither
// side pays for the other's.
func rested(trial func() float64) func() float64 {
	return func() float64 {
		time.Sleep(50 * time.Millisecond)
		return trial()
	}
}

func start(l *lab) []figure {
	w := l.workspace("start", "")
	w.write("file", "text\n")
	compare := func(what string) figure {
		ours, theirs := medians(101, rested(w.seconds(confined("true")...)), rested(w.seconds(bubblewrap...)))
		return figure{what, milliseconds(ours), "bubblewrap " + milliseconds(theirs), ours / theirs, 4, false, "x"}
	}
	plain := compare("start: run -- true")
	for _, cache := range []string{"go/pkg/mod", ".npm/_cacache", ".cargo/registry", ".cache/pip"} { // each is one more overlay
		check(os.MkdirAll(filepath.Join(l.home, cache), 0o755))
	}
	memory := w.peakMemory("true")
	return []figure{plain, compare("start: with four package caches"), {"start: memory", fmt.Sprintf("%.0f MB", memory), "", memory, 40, false, " MB"}}
}

// peakMemory runs a script in a sandbox, and adds up the most that the
// supervisor and init each had resident, in MB. Pages that they share count twice.
func (w workspace) peakMemory(script string) float64 {
	cmd := w.command(confined("sh", "-ec", script+"; echo; read -r line")...)
	in, err := cmd.StdinPipe()
	check(err)
	out, err := cmd.StdoutPipe()
	check(err)
	cmd.Stderr = os.Stderr
	check(cmd.Start())
	_, err = out.Read(make([]byte, 1))
	check(err)
	statuses, err := filepath.Glob("/proc/[0-9]*/status")
	check(err)
	var total, found float64
	for _, path := range statuses {
		status, _ := os.ReadFile(path)
		if text := string(status); field(text, "Pid") == cmd.Process.Pid || field(text, "PPid") == cmd.Process.Pid {
			total, found = total+float64(field(text, "VmHWM"))*1024/1e6, found+1
		}
	}
	if found != 2 {
		check(fmt.Errorf("found %g of Cordon's two processes", found))
	}
	_, err = in.Write([]byte("\n"))
	check(err)
	check(cmd.Wait())
	return total
}

func field(status, name string) (value int) {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	_, _ = fmt.Sscan(rest, &value)
	return value
}

func tree(l *lab) []figure {
	fill := func(name string, files int) workspace {
		w := l.workspace(name, `files: {hide: [.env, "secrets/*.key"], protect: ["deploy/**", "**/*.tf"]}`)
		w.write(".env", "TOKEN=made-up\n")
		for i := range files {
			w.write(fmt.Sprintf("src/%d/%d/%d", i/5000, i/100, i), "")
		}
		return w
	}
	large, small := fill("large", 200_000), fill("small", 10)
	large.output("sync", "-f", ".")
	ours, theirs := medians(101, rested(large.seconds(confined("true")...)), rested(small.seconds(confined("true")...)))
	return []figure{{"start among 200,000 files", milliseconds(ours), "among 10 files " + milliseconds(theirs), ours / theirs, 1.2, false, "x"}}
}

// build compiles 100 packages, and the part of the standard library that they use, from nothing.
func build(l *lab) []figure {
	w := l.workspace("build", "")
	w.write("go.mod", "module example.test/m\n\ngo 1.21\n")
	main := "package main\n\n"
	for i := range 100 {
		w.write(fmt.Sprintf("p%d/p.go", i), fmt.Sprintf("package p%d\n\nimport \"encoding/json\"\n\nvar Text, _ = json.Marshal(%d)\n", i, i))
		main += fmt.Sprintf("import _ \"example.test/m/p%d\"\n", i)
	}
	w.write("main.go", main+"\nfunc main() {}\n")
	compile := []string{"sh", "-ec", "go build -a -o program .; rm program"}
	ours, theirs := medians(5, w.seconds(confined(compile...)...), w.seconds(compile...))
	return []figure{{"go build -a", fmt.Sprintf("%.2f s", ours), fmt.Sprintf("native %.2f s", theirs), ours / theirs, 1.1, false, "x"}}
}
