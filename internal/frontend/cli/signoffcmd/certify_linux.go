package signoffcmd

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/assurance/certify/guess"
	"github.com/cordon-run/cordon/internal/assurance/certify/host"
	"github.com/cordon-run/cordon/internal/assurance/certify/probe"
	"github.com/cordon-run/cordon/internal/frontend/cli/contractcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func certifyHostCommands(a *invoke.Invocation) []*cobra.Command {
	var (
		to      certifying
		choice  admission.Choice
		o       host.Options
		samples string
		kind    string
	)
	command := certifyFlags(a, &cobra.Command{
		Use: "host", Short: "Try each boundary on this machine, from inside real runs", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) (err error) {
			if o.Isolation, err = contractcmd.Isolation(kind); err != nil {
				return err
			} else if choice.File != "" {
				o.Contract, o.Place, err = contractcmd.Load(a, choice)
				o.Site = a.State
			} else if samples != "" {
				err = &statedir.InputError{Msg: "--samples needs -c"}
			} else {
				_, err = a.Open()
			}
			if err == nil && samples != "" {
				o.Samples, err = readSamples(samples)
			}
			if err != nil {
				return err
			}
			ctx, stop := invoke.UntilSignal()
			defer stop()
			r, err := host.Certify(ctx, o)
			if errors.Is(err, host.ErrNoCheck) || errors.Is(err, host.ErrSamples) {
				return &statedir.InputError{Msg: err.Error()}
			} else if err != nil {
				return err
			}
			return publish(a, r, to)
		},
	}, &to)
	flags := command.Flags()
	flags.StringVarP(&choice.File, "contract", "c", "", "also try the rules of the contract `FILE`, with fixtures in place of its hosts and tools")
	flags.StringVar(&samples, "samples", "", "a `FILE` with a call that each tool's rules allow, and calls that they refuse")
	flags.StringVar(&kind, "isolation", "", "confine the runs by `KIND`, whatever the contract says: auto, namespaces, landlock or gvisor")
	flags.StringArrayVar(&o.Only, "only", nil, "make only the check `ID`, or those under it")
	hidden := func(use string, args int, do func(args []string) error) *cobra.Command {
		return &cobra.Command{Use: use, Hidden: true, Args: cobra.ExactArgs(args), RunE: func(_ *cobra.Command, args []string) error { return do(args) }}
	}
	return []*cobra.Command{command,
		hidden("enter", 1, func(args []string) error { return host.Enter(args[0]) }),
		hidden("lab", 0, func([]string) error { return host.Lab(os.Stdin, os.Stdout) }),
		hidden("probe", 1, func(args []string) error { return invoke.Status(probe.Main(args[0])) }),
	}
}

func readSamples(path string) (guess.Samples, error) {
	text, err := invoke.ReadSaved("samples", path, 1<<20)
	if err != nil {
		return nil, err
	}
	samples, err := guess.ParseSamples(text)
	if err != nil {
		return nil, &statedir.InputError{Msg: "--samples " + path + ": " + err.Error(), Hint: "write, as JSON, {\"TOOL\": {\"args\": {...}, \"before\": {...}, \"refused\": [{...}]}}"}
	}
	return samples, nil
}
