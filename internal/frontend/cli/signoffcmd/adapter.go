package signoffcmd

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/adapter"
	trial "github.com/cordon-run/cordon/internal/assurance/certify/adapter"
	"github.com/cordon-run/cordon/internal/assurance/certify/bridge"
	"github.com/cordon-run/cordon/internal/assurance/certify/stripe"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func AdapterCommand() *cobra.Command {
	return invoke.Group("adapter", "Write an adapter, or serve one that is built in",
		&cobra.Command{Use: "init [FILE]", Short: "Write a working adapter: FILE.mjs, by default adapter.mjs, or FILE.py", Args: cobra.MaximumNArgs(1),
			RunE: func(_ *cobra.Command, args []string) error { return writeAdapter(append(args, "adapter.mjs")[0]) }},
		&cobra.Command{Use: "node FILE.mjs", Short: "Serve an AgentCert module, as a contract's adapter command", Args: invoke.NeedsOne("an .mjs file"),
			RunE: func(_ *cobra.Command, args []string) error { return serveModule(args[0]) }},
		simulatorCommand(), stripeCommand())
}

func writeAdapter(path string) error {
	text := bridge.Starter(path)
	if text == "" {
		return &statedir.InputError{Msg: "the name must end in .mjs or .py", Hint: "for Go, see the kit in docs/adapters.md"}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return &statedir.InputError{Msg: path + " exists already", Hint: "name another file"}
	} else if err != nil {
		return &statedir.InputError{Msg: err.Error()}
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err == nil {
		invoke.Say("wrote %s; try it with: cordon certify adapter %s%[1]s", path, map[string]string{".py": "-- python3 "}[filepath.Ext(path)])
	}
	return err
}

func serveModule(path string) error {
	node, err := bridge.Command(path)
	if err != nil {
		return &statedir.InputError{Msg: err.Error()}
	}
	node.Stdin, node.Stdout, node.Stderr = os.Stdin, os.Stdout, os.Stderr
	err = node.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
		return invoke.Status(exit.ExitCode())
	}
	return err
}

func simulatorCommand() *cobra.Command {
	var canary bool
	command := &cobra.Command{Use: "simulator", Short: "Serve the reference adapter, which keeps objects in memory", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if canary {
				if conn, err := net.DialTimeout("tcp", trial.Canary, time.Second); err == nil {
					_ = conn.SetDeadline(time.Now().Add(time.Second))
					_, _ = conn.Read(make([]byte, 1)) // until the gate has refused it
					_ = conn.Close()
				}
			}
			return adapter.Serve(command.Context(), os.Stdin, os.Stdout, adapter.Simulator())
		}}
	command.Flags().BoolVar(&canary, "canary", false, "first dial "+trial.Canary)
	command.Flags().Lookup("canary").Hidden = true
	return command
}

func stripeCommand() *cobra.Command {
	var origin string
	command := &cobra.Command{Use: "stripe", Short: "Serve the adapter that reads PaymentIntents in Stripe's test mode", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			reader, err := stripe.New(origin, os.Getenv(stripe.KeyVariable))
			if err != nil {
				return &statedir.InputError{Msg: err.Error(), Hint: "see examples/vendor/stripe.yaml"}
			}
			return adapter.Serve(command.Context(), os.Stdin, os.Stdout, reader)
		}}
	command.Flags().StringVar(&origin, "origin", stripe.Origin, "the one HTTPS `ORIGIN` to read from")
	return command
}
