package signoffcmd

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/frontend/cli/contractcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func (p *packing) initCommand() *cobra.Command {
	var choice admission.Choice
	var name string
	var external bool
	command := p.Reporting(&cobra.Command{
		Use: "init", Short: "Write the five records, or bring their facts up to date; on a terminal, ask what is open", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			var c *contract.Contract
			if _, err := os.Stat(filepath.Join(p.dir, packet.Desired+".yaml")); choice.File != "" || err != nil && !external {
				if c, _, err = contractcmd.Load(p.Invocation, choice); err != nil {
					return err
				} else if len(c.Sources) == 0 {
					return &statedir.InputError{Msg: "there is no cordon.yaml here or above", Hint: "name a contract with -c, or give --external for a workload that Cordon does not run"}
				}
			}
			return p.initialise(c, name)
		},
	})
	contractcmd.ContractFlag(command, &choice)
	command.Flags().StringVar(&name, "workload", "", "the workload's `NAME` (default: the contract's)")
	command.Flags().BoolVar(&external, "external", false, "describe a workload that Cordon does not run")
	command.MarkFlagsMutuallyExclusive("external", "contract")
	return command
}

func (p *packing) initialise(c *contract.Contract, name string) error {
	made, err := packet.Draft(p.dir, c, name)
	if err != nil {
		return err
	}
	written, err := made.Save()
	if err == nil && !p.JSON && made.Live() != nil && invoke.IsTerminal(os.Stdin) && invoke.IsTerminal(os.Stderr) {
		err = interview(made)
	}
	if err != nil {
		return err
	}
	open := 0
	for _, q := range made.Questions() {
		if !q.Optional {
			open++
		}
	}
	what, next := "wrote "+strings.Join(written, ", ")+" in "+p.dir, "a reviewer reads the records, and signs them with: cordon packet review --key FILE"
	if len(written) == 0 {
		what = "no record in " + p.dir + " needed a change to its facts"
	}
	if open > 0 {
		next = invoke.Count(open, "question") + " open, which cordon packet check lists"
	}
	return p.Report(map[string]any{"dir": p.dir, "written": append([]string{}, written...), "open": open}, "%s; %s", what, next)
}

// interview saves each answer at once, so that stopping loses none.
func interview(p *packet.Packet) error {
	total, in := len(p.Questions()), bufio.NewScanner(os.Stdin)
	if total > 0 {
		fmt.Fprintf(os.Stderr, "%s that the contract does not answer. Enter leaves one open, and Ctrl-D the rest.\n", invoke.Count(total, "question"))
	}
	for number, skipped := 1, 0; skipped < len(p.Questions()); number++ {
		q := p.Questions()[skipped]
		text := strings.TrimPrefix(q.About+": "+q.Text, ": ")
		if q.Many() {
			text += " One a line, and then an empty one."
		}
		fmt.Fprintf(os.Stderr, "\n[%d/%d] %s\n", number, max(number, total), invoke.Escape(text))
		answered, ended := ask(p, q, in)
		if !answered {
			skipped++
		}
		if ended {
			fmt.Fprintln(os.Stderr)
			break
		}
	}
	return in.Err()
}

func ask(p *packet.Packet, q *packet.Question, in *bufio.Scanner) (answered, ended bool) {
	for !answered || q.Many() {
		fmt.Fprint(os.Stderr, "> ")
		if !in.Scan() {
			return answered, true
		} else if strings.TrimSpace(in.Text()) == "" {
			break
		} else if err := p.Answer(q, in.Text()); err != nil {
			invoke.Complain(err)
		} else {
			answered = true
		}
	}
	return answered, false
}

func openPoints(r *packet.Result) int { return len(findings(r, "")) }
