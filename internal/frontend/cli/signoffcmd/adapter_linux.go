package signoffcmd

import (
	"os"

	"github.com/spf13/cobra"

	trial "github.com/cordon-run/cordon/internal/assurance/certify/adapter"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func certifyAdapterCommand(a *invoke.Invocation) *cobra.Command {
	var (
		to         certifying
		agentcert  string
		read, only []string
	)
	command := certifyFlags(a, &cobra.Command{
		Use: "adapter (FILE.mjs | -- COMMAND...)", Short: "Try an adapter behind the real gate, confined",
		Args: func(command *cobra.Command, args []string) error {
			if dash := command.ArgsLenAtDash(); dash > 0 || len(args) == 0 || dash < 0 && len(args) > 1 {
				return &statedir.InputError{Msg: "name one FILE.mjs, or put a command after --", Hint: "try the reference with: cordon certify adapter -- cordon adapter simulator"}
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			subject, err := adapterNamed(a, args, command.ArgsLenAtDash() == 0, read)
			if err != nil {
				return err
			}
			ctx, stop := invoke.UntilSignal()
			defer stop()
			r, err := trial.Certify(ctx, subject, only)
			if err != nil {
				return err
			}
			err = publish(a, r.Report, to)
			if agentcert != "" {
				if failure := writeAgentCert(r, agentcert); failure != nil {
					return failure
				}
			}
			return err
		},
	}, &to)
	command.Flags().StringVar(&agentcert, "agentcert", "", "also write the report in AgentCert's format to `FILE`")
	command.Flags().StringArrayVar(&read, "read", nil, "let the adapter read `PATH` too")
	command.Flags().StringArrayVar(&only, "only", nil, "make only the check `ID`")
	command.MarkFlagsMutuallyExclusive("only", "agentcert")
	return command
}

func adapterNamed(a *invoke.Invocation, args []string, isCommand bool, read []string) (trial.Subject, error) {
	if _, err := a.Open(); err != nil {
		return trial.Subject{}, err
	} else if isCommand {
		return trial.Command(args, read, a.State.Home)
	}
	return trial.Module(args[0], read, a.State.Home)
}

func writeAgentCert(r trial.Result, path string) error {
	text, err := r.AgentCert()
	if err != nil {
		return err
	} else if err := os.WriteFile(path, text, 0o666); err != nil { //nolint:gosec // it is made to be handed on
		return &statedir.InputError{Msg: "--agentcert: " + err.Error()}
	}
	invoke.Say("wrote the report in AgentCert's format, which is unsigned, to %s", path)
	return nil
}
