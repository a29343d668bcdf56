package sqldb

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
)

func named(names string) (locks []Lock) {
	for _, name := range names {
		locks = append(locks, Lock{Name: string(name)})
	}
	return locks
}

func TestLocksAreTakenInOneOrder(t *testing.T) {
	if one, other := lockStatements(named("abc")), lockStatements(named("cba")); one != other {
		t.Errorf("%s\n%s", one, other)
	}
}

func TestQueueBatches(t *testing.T) {
	// Each letter is a lock, and - is the whole store. The jobs arrive while the store is held.
	for _, c := range []struct {
		shared     bool
		jobs, want string
	}{
		{false, "a b - a", "[a b - a]"},
		{true, "ax b ay y", "[ax ay y][b]"},
		{true, "a b ab b", "[a][b] [ab b]"},
		{true, "a - a -", "[a] [- -] [a]"},
		{true, "a b c d e", "[a][b][c][d] [e]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			var running, rounds []string
			proceed := make(chan struct{})
			q := &Queue[string]{Shared: c.shared, Commit: func(jobs []string, _ []Lock) {
				mu.Lock()
				running = append(running, fmt.Sprint(jobs))
				end := proceed
				mu.Unlock()
				<-end
			}}
			q.Add("first", nil)
			synctest.Wait()
			for job := range strings.FieldsSeq(c.jobs) {
				q.Add(job, named(strings.Trim(job, "-")))
			}
			for len(running) > 0 {
				slices.Sort(running)
				rounds = append(rounds, strings.Join(running, ""))
				end := proceed
				running, proceed = nil, make(chan struct{})
				close(end)
				synctest.Wait()
			}
			if got := strings.Join(rounds[1:], " "); got != c.want {
				t.Errorf("%s: got %s, want %s", c.jobs, got, c.want)
			}
		})
	}
}
