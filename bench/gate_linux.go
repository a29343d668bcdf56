package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	clients     = 32
	manyActions = 1_000_000
)

// A ledger is an MCP server whose one write costs next to nothing, which is the worst case for a gateway.
type ledger struct {
	*httptest.Server
	effects, last atomic.Int64 // their number, and the time of the latest
	serial        atomic.Int64
}

type entry struct {
	N     int64 `json:"n"`
	Cents int64 `json:"cents"`
}

func newLedger() *ledger {
	l := &ledger{}
	server := mcp.NewServer(&mcp.Implementation{Name: "ledger", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "add", Description: "Adds an entry"}, func(context.Context, *mcp.CallToolRequest, entry) (*mcp.CallToolResult, any, error) {
		l.effects.Add(1)
		l.last.Store(time.Now().UnixNano())
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "added"}}}, nil, nil
	})
	l.Server = httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}))
	return l
}

// A door is an MCP endpoint with its token.
type door struct {
	url, token string
	transport  *http.Transport
}

func (d door) RoundTrip(r *http.Request) (*http.Response, error) {
	if d.token != "" {
		r.Header.Set("Authorization", "Bearer "+d.token)
	}
	return d.transport.RoundTrip(r)
}

// gateway serves the ledger from a state folder of its own, and returns how to run commands there.
func (l *lab) gateway(name string, to *ledger, env ...string) (d door, cordon func(...string) string, stop func()) {
	w := l.workspace(name, "")
	w.write("cordon.yaml", fmt.Sprintf(`version: 1
targets: {ledger: {mcp: {url: %q}, environment: sandbox}}
tools: {add: {target: ledger, allow: args.cents > 0, approve: args.cents > 500, cost: {cents: args.cents}}}
budgets: {actions: {per_run: 1000000000}, cents: {per_action: 1000, per_run: 1000000000, per_day: 1000000000}}
`, to.URL))
	prefix := slices.Concat([]string{"env", "CORDON_HOME=" + l.stateOf(name)}, env, []string{"cordon"})
	url, stop := w.startGateway(prefix...)
	cordon = func(args ...string) string { return w.output(slices.Concat(prefix, args)...) }
	return door{url: url + "/mcp", token: strings.TrimSpace(cordon("grant", "--actor", "bench"))}, cordon, stop
}

// startGateway serves the workspace's contract. cordon is the command line up to that program's arguments.
func (w workspace) startGateway(cordon ...string) (url string, stop func()) {
	url, _, stop = w.startServer(cordon)
	return url, stop
}

func (w workspace) startServer(cordon []string, flags ...string) (url string, pid int, stop func()) {
	serve := w.command(slices.Concat(cordon, []string{"serve", "-c", "cordon.yaml", "--listen", "127.0.0.1:0", "--rate", "1000000"}, flags)...)
	said, err := serve.StderrPipe()
	check(errors.Join(err, serve.Start()))
	for lines := bufio.NewScanner(said); url == "" && lines.Scan(); {
		url = regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(lines.Text())
	}
	go func() { _, _ = io.Copy(os.Stderr, said) }()
	return url, serve.Process.Pid, func() { check(errors.Join(serve.Process.Signal(syscall.SIGTERM), serve.Wait())) }
}

func (l *lab) stateOf(name string) string { return l.home + "/" + name + "-state" }

// load has the clients write until ctx ends, and returns how many writes were and were not carried out.
func (l *ledger) load(ctx context.Context, d door) (done, refused int64) {
	d.transport = &http.Transport{MaxIdleConnsPerHost: 2 * clients}
	defer d.transport.CloseIdleConnections()
	var counts [2]atomic.Int64
	var all sync.WaitGroup
	faults := make([]error, clients)
	for i := range clients {
		all.Go(func() {
			session, err := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil).Connect(context.Background(),
				&mcp.StreamableClientTransport{Endpoint: d.url, HTTPClient: &http.Client{Transport: d}, DisableStandaloneSSE: true}, nil)
			for err == nil && ctx.Err() == nil {
				var result *mcp.CallToolResult
				if result, err = session.CallTool(context.Background(), &mcp.CallToolParams{Name: "add", Arguments: entry{l.serial.Add(1), 1}}); err == nil && result.IsError {
					counts[1].Add(1)
					time.Sleep(10 * time.Millisecond)
				} else if err == nil {
					counts[0].Add(1)
				}
			}
			faults[i] = err
			if session != nil {
				_ = session.Close()
			}
		})
	}
	all.Wait()
	check(errors.Join(faults...))
	return counts[0].Load(), counts[1].Load()
}

func (l *ledger) rate(d door) func() float64 {
	return func() float64 {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		before, began := l.effects.Load(), time.Now()
		done, refused := l.load(ctx, d)
		if arrived := l.effects.Load() - before; refused > 0 || arrived != done {
			check(fmt.Errorf("%d writes were answered, %d refused, and %d arrived", done, refused, arrived))
		}
		return float64(done) / time.Since(began).Seconds()
	}
}

func gated(l *lab) []figure {
	to := newLedger()
	defer to.Close()
	d, _, stop := l.gateway("gate", to)
	defer stop()
	ours, theirs := medians(5, to.rate(d), to.rate(door{url: to.URL}))
	l.chart.add("Writes over MCP, a second", "%.0f", ours, "direct", theirs)
	return []figure{{"durable writes over MCP", fmt.Sprintf("%.0f/s", ours), fmt.Sprintf("direct %.0f/s", theirs), ours / theirs, 0.5, true, "x"}}
}

func history(l *lab) []figure {
	to := newLedger()
	defer to.Close()
	storeActions(l.stateOf("full"))
	full, _, stopFull := l.gateway("full", to)
	defer stopFull()
	empty, _, stopEmpty := l.gateway("empty", to)
	defer stopEmpty()
	ours, theirs := medians(7, to.rate(full), to.rate(empty))
	return []figure{{"the same after a million actions", fmt.Sprintf("%.0f/s", ours), fmt.Sprintf("a new store %.0f/s", theirs), ours / theirs, 0.95, true, "x"}}
}

// storeActions writes what a day of calls leaves: each with its key, its two events and its spending.
func storeActions(home string) {
	s, err := store.Open(home)
	check(err)
	run, began, digest := store.NewRunID(), time.Now().Add(-23*time.Hour), proof.Digest(nil)
	_, err = s.CreateRun(store.Run{ID: run, State: store.Finished})
	check(err)
	const group = 10_000
	for first := 0; first < manyActions; first += group {
		check(s.UpdateNoSync(func(tx *store.Tx) (err error) {
			for i := first; i < first+group && err == nil; i++ {
				at := began.Add(time.Duration(i) * 80 * time.Millisecond)
				a := &store.Action{
					ID: fmt.Sprintf("%08x%s", at.Unix(), store.NewRunID()), Run: run, Status: store.Executed, Claim: make([]byte, 20), Type: "tool", Resource: "add",
					Content: digest, Digest: digest, Rules: digest, Contract: digest, Created: at, Started: at, Ended: at,
					Args: json.RawMessage(fmt.Sprintf(`{"cents":1,"n":%d}`, i)), Result: json.RawMessage(`"added"`),
				}
				rand.Read(a.Claim)
				detail := map[string]any{"digest": digest}
				err = errors.Join(tx.Save(a), tx.Spend(run, store.DefaultTenant, "cents", 1, at), tx.Spend(run, store.DefaultTenant, "actions", 1, at),
					tx.Append(run, proof.Event{Kind: proof.KindAction, Action: a.ID, Type: a.Type, ContractDigest: digest, Decision: "allow", Detail: detail}),
					tx.Append(run, proof.Event{Kind: proof.KindOutcome, Action: a.ID, Outcome: "executed", Detail: detail}))
			}
			return err
		}))
	}
	check(s.Close())
	syscall.Sync()
}

func pause(l *lab) []figure {
	to := newLedger()
	defer to.Close()
	d, cordon, stop := l.gateway("pause", to)
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	var loading sync.WaitGroup
	loading.Go(func() { to.load(ctx, d) })
	defer loading.Wait()
	defer cancel()
	const rounds = 21
	var toLast, toReturn []float64
	var late int64
	for range rounds {
		time.Sleep(300 * time.Millisecond)
		began := time.Now()
		cordon("pause")
		returned, effects := time.Since(began), to.effects.Load()
		time.Sleep(200 * time.Millisecond)
		late += to.effects.Load() - effects
		toLast, toReturn = append(toLast, time.Unix(0, to.last.Load()).Sub(began).Seconds()*1000), append(toReturn, returned.Seconds()*1000)
		cordon("resume")
	}
	slices.Sort(toLast)
	slices.Sort(toReturn)
	return []figure{
		{"from starting pause to the last effect", fmt.Sprintf("at worst %.0f ms", toLast[rounds-1]), "", toLast[rounds/2], math.NaN(), false, " ms"},
		{"effects after pause returned", fmt.Sprintf("it returns in %.0f ms", toReturn[rounds/2]), "", float64(late), 0, false, ""},
	}
}
