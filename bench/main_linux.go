// Bench measures Cordon beside a peer in one run, and prints the ratios.
//
//	go run ./bench [-chart FILE.svg] [-idle N] [NAME...]
//
// It works as an ordinary user, in a temporary home and a network namespace of
// its own. It exits 1 if a target is missed.
package main

import (
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"text/tabwriter"
)

type benchmark struct {
	name  string
	needs []string
	run   func(*lab) []figure
}

var benchmarks = []benchmark{
	{"start", []string{"bwrap"}, start},
	{"tree", nil, tree},
	{"staging", []string{"git", "tar"}, staging},
	{"download", []string{"curl"}, download},
	{"build", []string{"go"}, build},
	{"backends", []string{"runsc"}, backendStarts},
	{"landlock", []string{"go", "curl"}, underLandlock},
	{"gvisor", []string{"go", "curl", "runsc"}, underGVisor},
	{"commands", []string{"make", "cc"}, commands},
	{"inspect", []string{"nginx", "wrk"}, inspect},
	{"transfer", []string{"curl"}, transfer},
	{"proof", nil, proofs},
	{"apply", nil, apply},
	{"gate", nil, gated},
	{"history", nil, history},
	{"postgres", []string{"postgres"}, onPostgres},
	{"gateways", []string{"postgres"}, moreGateways},
	{"runs", []string{"postgres"}, runLists},
	{"pause", nil, pause},
	{"execute", []string{"bwrap"}, execute},
	throughSDK("sdk-start", sdkStart),
	throughSDK("sdk-files", sdkFiles),
	throughSDK("sdk-idle", sdkIdle),
	{"scale", nil, scale},
}

// A figure is one measurement with its target, which is NaN if it has none.
type figure struct {
	what, cordon, peer string
	value, target      float64
	atLeast            bool
	unit               string
}

// notRun stands for a measurement that could not be made.
func notRun(what, why string) figure { return figure{what: what, peer: why, value: math.NaN()} }

func (f figure) missed() bool {
	return f.atLeast && f.value < f.target || !f.atLeast && f.value > f.target
}

func (f figure) row() string {
	if math.IsNaN(f.value) {
		return fmt.Sprintf("%s\t\t\t\t\tNOT RUN: %s", f.what, f.peer)
	}
	row := fmt.Sprintf("%s\t%s\t%s\t%.2f%s\t", f.what, f.cordon, f.peer, f.value, f.unit)
	if math.IsNaN(f.target) {
		return row + "\t"
	}
	bound, verdict := "at most", "met"
	if f.atLeast {
		bound = "at least"
	}
	if f.missed() {
		verdict = "MISSED"
	}
	return fmt.Sprintf("%s%s %g%s\t%s", row, bound, f.target, f.unit, verdict)
}

func main() {
	defer func() {
		switch problem := recover().(type) {
		case nil:
		case failure:
			fmt.Fprintln(os.Stderr, "bench:", problem.error)
			os.Exit(2)
		default:
			panic(problem)
		}
	}()
	chartTo := flag.String("chart", "", "also draw the comparisons with peers in this SVG `file`")
	flag.Parse()
	l := enterLab(*chartTo)
	figures := l.measure(flag.Args())
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "MEASURE\tCORDON\tPEER\tRESULT\tTARGET\t")
	for _, f := range figures {
		fmt.Fprintln(table, f.row())
	}
	check(table.Flush())
	workspace(l.home).write(chartFile, l.chart.svg())
	if slices.ContainsFunc(figures, figure.missed) {
		os.Exit(1)
	}
}

// measure runs the benchmarks that are named, or with no names all of them.
func (l *lab) measure(names []string) (figures []figure) {
	for _, name := range names {
		if !slices.ContainsFunc(benchmarks, func(b benchmark) bool { return b.name == name }) {
			check(fmt.Errorf("no benchmark is named %q", name))
		}
	}
	for _, b := range benchmarks {
		if len(names) > 0 && !slices.Contains(names, b.name) {
			continue
		} else if absent := l.missing(b.needs); absent != "" {
			figures = append(figures, notRun(b.name, "needs "+absent))
			continue
		}
		fmt.Fprintln(os.Stderr, "measuring", b.name)
		figures = append(figures, b.run(l)...)
	}
	return figures
}

// A failure ends the benchmark: a figure from a run that went wrong would mislead.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}
