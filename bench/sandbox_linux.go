package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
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
	compare := func(what, name string, peer []string, rounds int, target float64) figure {
		ours, theirs := medians(rounds, rested(w.seconds(confined("true")...)), rested(w.seconds(peer...)))
		l.chart.add("Running true, in ms: less is better", "%.1f", ours*1000, name, theirs*1000)
		return figure{what, milliseconds(ours), name + " " + milliseconds(theirs), ours / theirs, target, false, "x"}
	}
	figures := []figure{compare("start: run -- true", "bubblewrap", bubblewrap, 101, 2.5)}
	for _, p := range sandboxPeers {
		argv, err := peer(p.argv...)
		if err == nil {
			err = w.try(argv)
		}
		if what := "start: beside " + p.name; err != nil {
			figures = append(figures, notRun(what, err.Error()))
		} else {
			figures = append(figures, compare(what, p.name, argv, 21, 1))
		}
	}
	for _, cache := range []string{"go/pkg/mod", ".npm/_cacache", ".cargo/registry"} { // each is one more overlay
		check(os.MkdirAll(filepath.Join(l.home, cache), 0o755))
	}
	var once float64
	w.after("true", func(pid int) { once, _ = proportionalMemory(pid) })
	_, twice := w.peakMemory("true")
	return append(figures, compare("start: with package caches", "bubblewrap", bubblewrap, 101, 4),
		figure{"start: memory, PSS", fmt.Sprintf("%.0f MB", once), "", once, 40, false, " MB"},
		figure{"start: memory, shared pages counted twice", fmt.Sprintf("%.0f MB", twice), "", twice, math.NaN(), false, " MB"})
}

func tree(l *lab) []figure {
	fill := func(name string, files int) workspace {
		w := l.workspace(name, `files: {hide: [.env, "secrets/*.key"], protect: ["deploy/**", "**/*.tf"]}`)
		w.write(".env", "TOKEN=made-up\n")
		w.write(".gitignore", "build\n")
		for i := range files {
			w.write(fmt.Sprintf("build/%d/%d/%d", i/5000, i/100, i), "")
		}
		return w
	}
	large, small := fill("large", 200_000), fill("small", 10)
	large.output("sync", "-f", ".")
	ours, theirs := medians(101, rested(large.seconds(confined("true")...)), rested(small.seconds(confined("true")...)))
	return []figure{{"start beside 200,000 ignored files", milliseconds(ours), "beside 10 " + milliseconds(theirs), ours / theirs, 1.2, false, "x"}}
}

// build compiles 100 packages, and the part of the standard library that they use, from nothing.
func build(l *lab) []figure { return []figure{buildUnder(l, "go build -a", "namespaces", 1.1)} }

func buildUnder(l *lab, what, isolation string, target float64) figure {
	w := l.workspace("build-"+isolation, "isolation: "+isolation)
	w.write("go.mod", "module example.test/m\n\ngo 1.21\n")
	main := "package main\n\n"
	for i := range 100 {
		w.write(fmt.Sprintf("p%d/p.go", i), fmt.Sprintf("package p%d\n\nimport \"encoding/json\"\n\nvar Text, _ = json.Marshal(%d)\n", i, i))
		main += fmt.Sprintf("import _ \"example.test/m/p%d\"\n", i)
	}
	w.write("main.go", main+"\nfunc main() {}\n")
	compile := []string{"sh", "-ec", "go build -a -o program .; rm program"}
	ours, theirs := medians(5, w.seconds(confined(compile...)...), w.seconds(compile...))
	return figure{what, fmt.Sprintf("%.2f s", ours), fmt.Sprintf("native %.2f s", theirs), ours / theirs, target, false, "x"}
}
