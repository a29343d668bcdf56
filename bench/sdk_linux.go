package main

import (
	"bufio"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// sdkVariable names the folder that scripts/install-e2b filled.
const sdkVariable = "CORDON_TEST_E2B"

//go:embed sdk.mts
var sdkDriver string

var idleSandboxes = flag.Int("idle", 1000, "how many sandboxes sdk-idle makes")

// An sdkClient is sdk.mts, with a gateway of its own.
type sdkClient struct {
	gateway int // its process
	steps   io.Writer
	answers io.Reader
}

// throughSDK makes a benchmark of one that needs the SDK. Its direct server keeps a file in the workspace.
func throughSDK(name string, run func(workspace, sdkClient) []figure) benchmark {
	return benchmark{name, []string{"bwrap"}, func(l *lab) []figure {
		installed := os.Getenv(sdkVariable)
		node := installed + "/node/bin/node"
		if _, err := os.Stat(node); installed == "" || err != nil {
			return []figure{notRun(name, "needs the folder of scripts/install-e2b in $"+sdkVariable+", where an ordinary user can read it")}
		}
		w := l.workspace(name, "sandbox_tools: [shell]")
		w.write("sdk.mts", sdkDriver)
		check(os.Symlink(installed+"/node_modules", w.path("node_modules")))
		direct := httptest.NewServer(plainFile(w.path("large")))
		defer direct.Close()
		state := "CORDON_HOME=" + l.stateOf(name)
		url, pid, stop := w.startServer([]string{"env", state, "cordon"}, "--max-sandboxes", fmt.Sprint(*idleSandboxes+10))
		defer stop()

		driver := w.command(node, "--no-warnings", "sdk.mts")
		driver.Stderr = os.Stderr
		driver.Env = append(driver.Env, "E2B_API_URL="+url, "E2B_SANDBOX_URL="+url, "DIRECT_URL="+direct.URL,
			"E2B_API_KEY="+strings.TrimSpace(w.output("env", state, "cordon", "grant", "--actor", "bench")))
		steps, err := driver.StdinPipe()
		check(err)
		answers, err := driver.StdoutPipe()
		check(errors.Join(err, driver.Start()))
		figures := run(w, sdkClient{pid, steps, bufio.NewReader(answers)})
		check(errors.Join(steps.Close(), driver.Wait()))
		return figures
	}}
}

// linkedSDK returns the variable for a process in another folder.
func linkedSDK() string {
	installed := os.Getenv(sdkVariable)
	if installed != "" {
		installed, _ = filepath.Abs(installed)
	}
	return sdkVariable + "=" + installed
}

// step returns a trial that has the driver take a step.
func (c sdkClient) step(words ...any) func() float64 {
	return func() (seconds float64) {
		_, err := fmt.Fprintln(c.steps, words...)
		check(err)
		if _, err := fmt.Fscanln(c.answers, &seconds); err != nil {
			check(fmt.Errorf("the SDK's step %v: %w", words, err))
		}
		return seconds
	}
}

// sdkStart times both a create and a fork up to the first output of a command.
func sdkStart(w workspace, c sdkClient) []figure {
	const files = 100 // of 10 kB, in ten folders
	create := rested(c.step("create"))
	ours, theirs := medians(101, create, rested(w.seconds(bubblewrap...)))
	c.step("fill", files)()
	forked, created := medians(51, rested(c.step("fork", files)), create)
	return []figure{
		{"SDK: create, to first output", milliseconds(ours), "bubblewrap " + milliseconds(theirs), ours / theirs, 5, false, "x"},
		{"SDK: fork with 100 files of 10 kB, to first output", milliseconds(forked), "create " + milliseconds(created), forked / created, 2, false, "x"},
	}
}

// plainFile serves one file, and replaces it with what is posted.
func plainFile(path string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			http.ServeFile(w, r, path)
			return
		}
		file, err := os.Create(path)
		if err == nil {
			_, err = io.CopyBuffer(struct{ io.Writer }{file}, r.Body, make([]byte, 256<<10))
			err = errors.Join(err, file.Close())
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `[{"name": "large", "type": "file", "path": "large"}]`)
	}
}

func sdkFiles(w workspace, c sdkClient) []figure {
	const size = float64(1<<30) / 1e6
	compare := func(what string, trial, direct func() float64) figure {
		ours, theirs := medians(3, trial, direct)
		return figure{what, fmt.Sprintf("%.0f MB/s", size/ours), fmt.Sprintf("direct %.0f MB/s", size/theirs), theirs / ours, 0.5, true, "x"}
	}
	c.step("remove")()
	before := sumOverTree(c.gateway, "status", "VmRSS")
	// Each upload makes a new file, so that none waits for the last one's pages to be freed or written out.
	up := compare("SDK: upload 1 GiB", func() float64 {
		c.step("remove")()
		return c.step("upload")()
	}, func() float64 {
		check(os.RemoveAll(w.path("large")))
		return c.step("upload-direct")()
	})
	down := compare("SDK: download 1 GiB", c.step("download"), c.step("download-direct"))
	peak := sumOverTree(c.gateway, "status", "VmHWM")
	c.step("remove")()
	check(os.Remove(w.path("large")))
	return []figure{up, down, {"SDK: growth of Cordon's processes meanwhile", fmt.Sprintf("%.0f MB at most", peak), fmt.Sprintf("before %.0f MB", before), peak - before, 100, false, " MB"}}
}

// sdkIdle measures sandboxes that have each run one command.
func sdkIdle(_ workspace, c sdkClient) []figure {
	const settle, watch = 5 * time.Second, 10 * time.Second
	count, kernelBefore := float64(*idleSandboxes), kernelMemory()
	c.step("populate", *idleSandboxes)()
	time.Sleep(settle)
	tree := processTree(c.gateway)
	if len(tree) != 2**idleSandboxes+2 { // an init and a guest each, the gateway, and its spare init
		check(fmt.Errorf("found %d processes for %d sandboxes", len(tree), *idleSandboxes))
	}
	began, spent := time.Now(), processorTime(tree)
	time.Sleep(watch)
	share := (processorTime(tree) - spent).Seconds() / time.Since(began).Seconds()
	kernel := kernelMemory()
	total, _ := proportionalMemory(c.gateway)
	slab, tables, stacks := kernel.slab-kernelBefore.slab, kernel.pageTables-kernelBefore.pageTables, kernel.stacks-kernelBefore.stacks
	what := fmt.Sprintf("SDK: %d idle sandboxes: ", *idleSandboxes)
	return []figure{
		{what + "PSS of each", fmt.Sprintf("%.0f MB in all", total), fmt.Sprintf("gateway %.0f MB", megabytes(c.gateway, "smaps_rollup", "Pss")), total / count, 5, false, " MB"},
		{what + "the kernel's memory for each", fmt.Sprintf("slab %.2f, page tables %.2f, stacks %.2f", slab/count, tables/count, stacks/count), "",
			(slab + tables + stacks) / count, math.NaN(), false, " MB"},
		{what + "share of one processor", fmt.Sprintf("%.0f µs/s each", share*1e6/count), "", 100 * share, math.NaN(), false, "%"},
	}
}
