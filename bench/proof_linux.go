package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	manyEvents = 1_000_000
	manyFiles  = 20_000
)

func proofs(l *lab) (figures []figure) {
	w := l.workspace("proof", "")
	w.write("host.pem", w.output("cordon", "key", "public"))
	var seconds, memory [2][2]float64 // by size, then by command
	for i, events := range []int{manyEvents / 10, manyEvents} {
		id := storeRun(events)
		seconds[i][0], memory[i][0] = w.cost("cordon", "proof", "export", id, "-o", id)
		seconds[i][1], memory[i][1] = w.cost("cordon", "proof", "verify", id, "--key", "host.pem")
		check(os.RemoveAll(w.path(id)))
	}
	for i, name := range []string{"export", "verify"} {
		small, large := seconds[0][i], seconds[1][i]
		figures = append(figures,
			figure{"proof " + name + ": time per event", fmt.Sprintf("a million in %.1f s", large), fmt.Sprintf("100,000 in %.2f s", small), large / small / 10, 1.5, false, "x"},
			figure{"proof " + name + ": memory", fmt.Sprintf("%.0f MB", memory[1][i]), "", memory[1][i], 100, false, " MB"})
	}
	return figures
}

// storeRun writes a log straight into the store. Half of its actions are
// refusals, each of another host, which is the worst case for a summary.
func storeRun(events int) (id string) {
	home, err := store.Home()
	check(err)
	s, err := store.Open(home)
	check(err)
	const contract = "version: 1\n"
	id, digest := store.NewRunID(), proof.Digest([]byte(contract))
	log, err := s.CreateRun(store.Run{ID: id, State: store.Finished, Command: []string{"bench"}, ContractText: contract, ContractDigest: digest})
	check(err)
	for i := range events - 2 {
		e := proof.Event{Kind: proof.KindAction, Action: fmt.Sprintf("%016x", i), Type: "connect", Actor: "bench", ContractDigest: digest,
			Resource: "allowed.test:443", Decision: "allow", Outcome: "admitted"}
		if i%2 == 1 {
			e.Resource, e.Decision, e.Outcome, e.Code = strconv.Itoa(i)+".test:443", "deny", "", "NETWORK_DENIED"
		}
		check(log.Append(e))
	}
	check(log.Append(proof.Event{Kind: "end", Detail: map[string]any{"exit_code": 0}}))
	check(log.Close(nil))
	check(s.Close())
	return id
}

// cost returns a command's time in seconds, and the most that it had resident
// in MB. That is never less than this process had, as the kernel carries it over.
func (w workspace) cost(argv ...string) (seconds, memory float64) {
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // forget this process's own peak
	cmd, began := w.command(argv...), time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		check(fmt.Errorf("%q: %w\n%s", argv, err, out))
	}
	return time.Since(began).Seconds(), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
}

func apply(l *lab) []figure {
	source := l.workspace("apply-source", "")
	for i := range manyFiles {
		source.write(fmt.Sprintf("tree/%d/%d.txt", i/100, i), fmt.Sprintf("%01024d", i))
	}
	rounds := 0
	fresh := func(contract string) workspace {
		rounds++
		return l.workspace(fmt.Sprint("apply-", rounds), contract)
	}
	timed := func(w workspace, argv ...string) float64 {
		w.output("sync", "-f", ".")
		seconds := w.seconds(argv...)()
		if files, _ := filepath.Glob(w.path("tree/*/*")); len(files) != manyFiles {
			check(fmt.Errorf("%q left %d files", argv, len(files)))
		}
		return seconds
	}
	ours, theirs := medians(5, func() float64 {
		w := fresh(fmt.Sprintf("files: {read: [%q]}", source))
		w.output(confined("cp", "-a", source.path("tree"), ".")...)
		return timed(w, "cordon", "apply", "last")
	}, func() float64 {
		return timed(fresh(""), "sh", "-ec", `cp -a "$0" .; sync`, source.path("tree"))
	})
	return []figure{{"apply 20,000 files", fmt.Sprintf("%.2f s", ours), fmt.Sprintf("cp -a, sync %.2f s", theirs), ours / theirs, 3, false, "x"}}
}
