package actioncmd

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"runtime"

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/oauth"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

const clientSecretVariable = "CORDON_CLIENT_SECRET"

// signInWay returns the way to a target's authorisation server. Of the contract's secrets it needs only the proxy's.
func signInWay(a *invoke.Invocation, c *contract.Contract, t *contract.Target) (http.RoundTripper, error) {
	own := *c
	own.Secrets = nil
	secrets, err := runsecrets.Resolve(&own, reach.SecretOptions(a.State, &own, statedir.Place{Workspace: a.State.Home}))
	if err != nil {
		return nil, err
	}
	return target.Discovered(t, target.Options{Secrets: secrets, Network: &c.Network}), nil
}

func openAccount(a *invoke.Invocation, choice admission.Choice, name string) (*oauth.Account, error) {
	place, err := a.Open()
	if err != nil {
		return nil, err
	}
	p, err := admission.PreviewContract(a.State, choice, place)
	if err != nil {
		return nil, err
	} else if p.Untrusted != nil {
		return nil, p.Untrusted
	}
	t := p.Contract.Target(name)
	if t == nil {
		return nil, &statedir.InputError{Msg: "the contract has no target " + name}
	} else if t.OAuth == nil {
		return nil, &statedir.InputError{Msg: "the target " + name + " takes no sign-in", Hint: "for a remote MCP server, add oauth: {} beside its url"}
	}
	way, err := signInWay(a, p.Contract, t)
	if err != nil {
		return nil, err
	}
	// This process prints nothing that a server said, so it has nothing to conceal.
	return oauth.New(a.State.Home, statedir.MainFile(p.Contract), t, way, func(...string) {}), statedir.Undumpable()
}

func login(a *invoke.Invocation, choice admission.Choice, name string) error {
	account, err := openAccount(a, choice, name)
	if err != nil {
		return err
	}
	ctx, stop := invoke.UntilSignal()
	defer stop()
	err = account.Login(ctx, os.Getenv(clientSecretVariable), func(address string) {
		invoke.Say("to sign in to %s, open this in a browser on this machine: %s", name, address)
		openBrowser(address)
	})
	if err != nil {
		return &statedir.StateError{Msg: "sign in to " + name + ": " + err.Error()}
	}
	invoke.Say("signed in to %s", name)
	return reportSignIn(a, name, true)
}

// openBrowser uses $BROWSER, or the desktop's if a person is at the terminal. The address has been printed, so it may fail.
func openBrowser(address string) {
	program := os.Getenv("BROWSER")
	if program == "" && invoke.IsTerminal(os.Stderr) {
		program = map[string]string{"linux": "xdg-open", "darwin": "open"}[runtime.GOOS]
	}
	browser := exec.CommandContext(context.Background(), program, address)
	if browser.Start() == nil {
		go func() { _ = browser.Wait() }()
	}
}

func logout(a *invoke.Invocation, choice admission.Choice, name string) error {
	account, err := openAccount(a, choice, name)
	if err != nil {
		return err
	}
	found, notRevoked, err := account.Logout(context.Background())
	switch {
	case err != nil:
		return errors.Join(errors.New("sign out of "+name), err)
	case !found:
		invoke.Say("nobody was signed in to %s", name)
	case notRevoked != nil:
		invoke.Say("signed out of %s, but its tokens may last until they expire: %v", name, notRevoked)
	default:
		invoke.Say("signed out of %s, and revoked its tokens", name)
	}
	return reportSignIn(a, name, false)
}

func reportSignIn(a *invoke.Invocation, name string, signedIn bool) error {
	if !a.JSON {
		return nil
	}
	return invoke.PrintJSON(map[string]any{"target": name, "signed_in": signedIn})
}
