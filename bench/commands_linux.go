package main

import (
	"fmt"
	"math"
	"runtime"
	"strings"
)

// A second build of Cordon differs only in keeping no record of commands.
const (
	unrecordedCordon = "cordon-unrecorded"
	unrecordedFlags  = "-X github.com/cordon-run/cordon/internal/runs/supervisor.unrecorded=benchmark"
)

// commands measures what that record costs a build of 200 tiny C files, each of which takes a shell, mkdir and
// the compiler's three programs. The worst case is a loop that does nothing but start programs.
func commands(l *lab) []figure {
	const files, starts = 200, 1000
	w := l.workspace("commands", "")
	for i := range files {
		w.write(fmt.Sprintf("f%d.c", i), fmt.Sprintf("int f%d(int n) { return n + %[1]d; }\n", i))
	}
	w.write("Makefile", "all: $(patsubst %.c,/tmp/o/%.o,$(wildcard *.c))\n/tmp/o/%.o: %.c\n\tmkdir -p /tmp/o && cc -c $< -o $@\n")
	compare := func(what string, least int, target float64, argv ...string) figure {
		with, without := confined(argv...), append([]string{unrecordedCordon}, confined(argv...)[1:]...)
		w.output(without...)
		if w.try([]string{"cordon", "log", "last", "--commands"}) == nil {
			check(fmt.Errorf("%s keeps a record of commands", unrecordedCordon))
		}
		w.output(with...)
		if seen := strings.Count(w.output("cordon", "log", "last", "--commands", "--json"), "\n"); seen < least {
			check(fmt.Errorf("%s: only %d commands are on record", what, seen))
		}
		ours, theirs := medians(11, w.seconds(with...), w.seconds(without...))
		return figure{what, fmt.Sprintf("%.2f s", ours), fmt.Sprintf("with no record %.2f s", theirs), ours / theirs, target, false, "x"}
	}
	return []figure{
		compare("record of commands: make", 4*files, 1.03, "make", "-s", fmt.Sprint("-j", runtime.NumCPU())),
		compare("record of commands: /bin/true in a loop", starts, math.NaN(), "sh", "-c", fmt.Sprintf("for i in $(seq %d); do /bin/true; done", starts)),
	}
}
