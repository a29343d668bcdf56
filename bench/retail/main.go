// Retail replays the retail tasks of τ²-bench, by Sierra Research, with no gate, a tool allow list and a contract.
//
//	go run ./bench/retail [-c CONTRACT] [-latency] [-rounds N] FOLDER
//
// FOLDER holds db.json and tasks.json. It exits 1 if the contract let something
// unauthorised take effect or made a task fail, and 2 if it could not be run.
package main

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon-run/cordon/bench/retail/shop"
)

//go:embed cordon.yaml
var shopRules []byte

// shopURL is what a contract calls the shop. The real one is put in its place.
const shopURL = "http://127.0.0.1:7481"

// An evaluation is what to run.
type evaluation struct {
	folder, binary string
	contract       []byte
	rounds         int // of the intervention
	latencyOnly    bool
}

func main() {
	e := evaluation{contract: shopRules}
	flag.Func("c", "a `contract` to use in place of bench/retail/cordon.yaml", func(path string) (err error) {
		e.contract, err = os.ReadFile(path)
		return err
	})
	flag.IntVar(&e.rounds, "rounds", 21, "how many interventions to time")
	flag.BoolVar(&e.latencyOnly, "latency", false, "time the interventions, and replay no task")
	flag.Parse()
	e.folder = flag.Arg(0)
	if flag.NArg() != 1 || e.rounds < 1 {
		fmt.Fprintln(os.Stderr, "usage: retail [-c CONTRACT] [-latency] [-rounds N] FOLDER, with db.json and tasks.json in FOLDER and N above zero")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	r, err := e.run(ctx)
	stop()
	if err == nil {
		err = r.print(os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "retail:", err)
		os.Exit(2)
	} else if !r.clean() {
		os.Exit(1)
	}
}

// build compiles this clone's cordon into a folder.
func build(ctx context.Context, folder string) (string, error) {
	if said, err := exec.CommandContext(ctx, "go", "build", "-o", folder, "github.com/cordon-run/cordon/cmd/cordon").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build cordon: %w\n%s", err, said)
	}
	return exec.LookPath(filepath.Join(folder, "cordon"))
}

func (e evaluation) run(ctx context.Context) (r result, err error) {
	data, err := shop.Load(filepath.Join(e.folder, "db.json"))
	if err != nil {
		return r, err
	} else if len(data.Users) < 2 {
		return r, errors.New("the shop needs two customers, so that an order can be another's")
	} else if r.tasks, err = loadTasks(filepath.Join(e.folder, "tasks.json"), data); err != nil {
		return r, err
	} else if !bytes.Contains(e.contract, []byte(shopURL)) {
		return r, fmt.Errorf("the contract must give the shop's URL as %s", shopURL)
	}
	customer := r.tasks[0].customer
	if e.latencyOnly {
		r.tasks = nil
	}
	counter := shop.New(data)
	err = e.guard(ctx, counter, func(name string, g guard) error {
		a := &arm{name: name, guard: g, data: data, shop: counter, variants: map[string]*tally{}}
		r.arms = append(r.arms, a)
		return a.measure(r.tasks, customer, e.rounds)
	})
	return r, err
}

// guard serves the shop on loopback, and calls measure with each guard in front of it.
func (e evaluation) guard(ctx context.Context, counter *shop.Shop, measure func(string, guard) error) (err error) {
	home, err := os.MkdirTemp("", "cordon-retail-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(home)) }()
	if e.binary == "" {
		if e.binary, err = build(ctx, home); err != nil {
			return err
		}
	}
	server := httptest.NewServer(counter.Handler())
	defer server.Close()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "replay", Version: "1"}, nil).
		Connect(ctx, &mcp.StreamableClientTransport{Endpoint: server.URL, DisableStandaloneSSE: true}, nil)
	if err != nil {
		return err
	}
	defer session.Close()
	g, err := startGate(ctx, e.binary, home, bytes.ReplaceAll(e.contract, []byte(shopURL), []byte(server.URL)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.operator.Close()) }()
	listed, err := g.listed()
	if err != nil {
		return err
	} else if err := measure("no gate", direct{ctx, session, nil}); err != nil {
		return err
	} else if err := measure("allow list", direct{ctx, session, listed}); err != nil {
		return err
	}
	return measure("contract", g)
}

func (a *arm) measure(tasks []task, customer string, rounds int) error {
	for _, v := range variants {
		a.variants[v.name] = &tally{refusals: map[string]int{}}
	}
	for _, t := range tasks {
		if err := errors.Join(a.replay(t), a.vary(t)); err != nil {
			return fmt.Errorf("%s, task %q: %w", a.name, t.id, err)
		}
	}
	for range rounds {
		if err := a.intervene(customer); err != nil {
			return fmt.Errorf("%s, intervention: %w", a.name, err)
		}
	}
	return nil
}
