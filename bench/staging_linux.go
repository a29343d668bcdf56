package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"
)

// A project is a repository of 15,000 tracked files, 12,000 of them in src, with 13,000 ignored ones in node_modules.
type project struct {
	workspace
	lab *lab
}

func (l *lab) project() project {
	p := project{l.workspace("project", ""), l}
	random := rand.New(rand.NewPCG(1, 0))
	fill := func(dir string, files int) {
		for i := range files {
			var text strings.Builder
			for size := 200 << random.IntN(8); text.Len() < size; { // 6 KB on average
				fmt.Fprintf(&text, "\tvalue%x := compute(%d)\n", random.Uint32(), i)
			}
			p.write(fmt.Sprintf("%s/%d/%d/%d.txt", dir, i/200, i/10, i), text.String())
		}
	}
	fill("src", 12_000)
	fill("docs", 3_000)
	fill("node_modules", 13_000)
	p.write(".gitignore", "node_modules*\ndata\n")
	p.shell(`git config --global user.name Bench; git config --global user.email bench@example.test
		git init -q; git add .; git -c gc.auto=0 commit -qm first; git gc -q; tar -cf dependencies.tar -C node_modules .
		mkdir node_modules/.cache; mv dependencies.tar node_modules/.cache; sleep 1; git status; sync -f .`)
	return p
}

func (w workspace) shell(script string) string { return w.output("sh", "-ec", script) }

// timed returns a trial of a script, with another before or after it that is not timed.
func (p project) timed(before string, argv []string, after string) func() float64 {
	return func() float64 {
		p.shell(before + "\nsync -f .; sleep 0.05")
		defer p.shell(after)
		return p.seconds(argv...)()
	}
}

// inside returns a trial that has a run time one command by itself, after another that is not timed.
func (p project) inside(before, script, after string) func() float64 {
	return func() float64 {
		p.shell("sync -f .")
		printed := p.output(confined("sh", "-ec", before+"\nbegan=$(date +%s%N); "+script+" >/dev/null; echo $(($(date +%s%N) - began))")...)
		p.shell(after)
		nanoseconds, err := strconv.ParseFloat(strings.TrimSpace(printed), 64)
		check(err)
		return nanoseconds / 1e9
	}
}

func ratio(what, peer string, rounds int, ours, theirs func() float64, target float64) figure {
	a, b := medians(rounds, ours, theirs)
	return figure{what, milliseconds(a), peer + " " + milliseconds(b), a / b, target, false, "x"}
}

// staging measures whole runs that do real work in a project, beside the same work done outside.
func staging(l *lab) []figure {
	const (
		discard = "cordon discard last"
		forget  = "cordon gc"
		unpack  = "mkdir unpacked; tar -xf node_modules/.cache/dependencies.tar -C unpacked"
	)
	p := l.project()
	sh := func(script string) []string { return []string{"sh", "-ec", script} }
	status := p.timed("", []string{"git", "status"}, "")
	copySources := p.timed("", sh("mkdir ../copy; cp -a src docs .gitignore ../copy"), "rm -r ../copy")
	firstRun := p.timed(forget, confined("true"), "")
	figures := []figure{
		ratio("a project's first run", "cp -a of its sources", 7, firstRun, copySources, 1.5),
		ratio("a run that edits one file", "git status", 31, p.timed("", confined(sh("echo >>src/0/0/0.txt")...), discard), status, 3),
		ratio("a run that renames 12,000 sources", "native", 11, p.timed("", confined("git", "mv", "src", "lib"), discard),
			p.timed("", []string{"git", "mv", "src", "lib"}, "git mv lib src; git status"), 4),
		ratio("a run that unpacks 13,000 files", "native", 7, p.timed("", confined(sh(unpack)...), discard+"; "+forget+"; cordon run -- true"),
			p.timed("", sh(unpack), "rm -r unpacked"), 2.5),
		ratio("renaming 13,000 ignored files", "cp -a", 7, p.inside("", "mv node_modules node_modules.old", discard+"; cordon run -- true"),
			p.timed("", sh("cp -a node_modules ../copy"), "rm -r ../copy"), 1.5),
		ratio("git status inside", "outside", 21, p.inside("git status >/dev/null", "git status", ""), status, 1.5),
		ratio("git status inside, the first in a new copy", "outside", 7, p.inside("", "git status", forget), status, 1.5),
		p.checkpoint(status),
	}
	return append(figures, p.besideLargeFolder(firstRun))
}

func (p project) checkpoint(status func() float64) figure {
	cmd := p.command(confined("sh", "-ec", `while read round; do for i in 0 1 2 3 4 5 6 7 8 9; do echo $round >>src/0/0/$i.txt; done; echo; done`)...)
	in, err := cmd.StdinPipe()
	check(err)
	out, err := cmd.StdoutPipe()
	check(err)
	check(cmd.Start())
	defer func() {
		check(in.Close())
		check(cmd.Wait())
		p.shell("cordon discard last")
	}()
	return ratio("a checkpoint after ten edits", "git status", 21, func() float64 {
		fmt.Fprintln(in, time.Now().UnixNano())
		_, err := out.Read(make([]byte, 1))
		check(err)
		return p.timed("", []string{"cordon", "checkpoint", "last"}, "")()
	}, status, 2)
}

// besideLargeFolder compares first runs with and without 20 GB in an ignored folder. Its files are holes, so that any disk has room.
func (p project) besideLargeFolder(firstRun func() float64) figure {
	away := p.lab.workspace("data", "")
	for i := range 20_000 {
		name := fmt.Sprintf("%d/%d", i/100, i)
		away.write(name, "data")
		check(os.Truncate(away.path(name), 1e6))
	}
	with := func() float64 {
		check(os.Rename(string(away), p.path("data")))
		defer func() { check(os.Rename(p.path("data"), string(away))) }()
		return firstRun()
	}
	return ratio("a first run beside 20 GB of ignored files", "without them", 7, with, firstRun, 1.1)
}
