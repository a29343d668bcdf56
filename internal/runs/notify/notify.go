// Package notify tells people that an action waits for them, or has an unknown outcome: by a
// command of the user's, and by a webhook.
//
// The user or an operator chooses both, so neither passes the gate. A webhook gets each message at least once, and may
// get it twice. No decision depends on a message having arrived.
package notify

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// NotifyVariable holds the user's own shell command, which is run when an action needs a person.
	// It is no key of the contract, which a repository can write.
	NotifyVariable = "CORDON_NOTIFY"
	notifyWithin   = 30 * time.Second
	notifyAtOnce   = 4
)

// A Notifier runs the user's command.
type Notifier struct {
	line, path string
	slots      chan struct{}
	failed     func(string)
}

// NewNotifier returns nil if the user has no command. writable is where a workload could plant one.
func NewNotifier(writable []string, failed func(string)) (*Notifier, error) {
	line := os.Getenv(NotifyVariable)
	if strings.TrimSpace(line) == "" {
		return nil, nil
	}
	o := secret.Options{Writable: writable}
	words, _, _ := strings.Cut(line, ">") // it may well write there
	for _, named := range strings.Fields(words) {
		path := strings.NewReplacer("~/", statedir.UserHome()+"/", "$HOME/", statedir.UserHome()+"/", `"`, "", "'", "").Replace(named)
		if filepath.IsAbs(path) && o.CanWrite(path) {
			return nil, &statedir.InputError{Msg: "$" + NotifyVariable + " names " + path + ", which a run can write", Hint: "keep that program outside the workspace"}
		}
	}
	safe := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) || o.CanWrite(dir) })
	var once sync.Once
	return &Notifier{line, strings.Join(safe, string(os.PathListSeparator)), make(chan struct{}, notifyAtOnce), func(text string) { once.Do(func() { failed(text) }) }}, nil
}

// shownResource is safe on a terminal, though an agent may have chosen it.
func shownResource(a *store.Action) string {
	quoted := strconv.QuoteToASCII(fmt.Sprintf("%.200s", a.LoggedResource()))
	return quoted[1 : len(quoted)-1]
}

func WaitingText(a store.Action) string {
	return shownResource(&a) + " waits for a reviewer; from another terminal: cordon approvals, then " + gate.VerdictHint(&a, proof.Approve)
}

// Notify gives the command the agent's text as data alone, and no terminal.
func (n *Notifier) Notify(a store.Action, text string) {
	if n == nil {
		return
	}
	select {
	case n.slots <- struct{}{}:
	default: // an agent that asks in floods starts no flood of processes
		return
	}
	go func() {
		defer func() { <-n.slots }()
		ctx, cancel := context.WithTimeout(context.Background(), notifyWithin)
		defer cancel()
		command := exec.CommandContext(ctx, "/bin/sh", "-c", n.line, "cordon", text)
		command.Dir = "/"
		command.Env = append(os.Environ(), "PATH="+n.path, "CORDON_MESSAGE="+text, "CORDON_ACTION="+a.ID, "CORDON_RUN="+a.Run)
		detach(command)
		if err := command.Run(); err != nil {
			n.failed("$" + NotifyVariable + " failed: " + err.Error())
		}
	}()
}
