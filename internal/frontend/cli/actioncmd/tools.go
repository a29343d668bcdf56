package actioncmd

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/frontend/cli/contractcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/service"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// An offer is one line of cordon tools.
type offer struct {
	Target      string          `json:"target"`
	Section     string          `json:"-"` // tools, resources or prompts
	Name        string          `json:"name"`
	State       string          `json:"state"` // unlisted, listed, pinned, changed, missing or unusable
	ListedAs    []string        `json:"listed_as"`
	Description string          `json:"description,omitempty"`
	Digest      string          `json:"digest,omitempty"`
	Input       json.RawMessage `json:"input,omitempty"`
	Output      json.RawMessage `json:"output,omitempty"`
	Annotations json.RawMessage `json:"annotations,omitempty"`
	Reason      string          `json:"reason,omitempty"` // why it is unusable
	Difference  string          `json:"difference,omitempty"`
	Draft       string          `json:"draft,omitempty"`
}

func (o offer) isBlocked() bool {
	return o.State == "changed" || o.State == "missing" || o.State == "unusable" && len(o.ListedAs) > 0
}

// sections are the keys of a contract under which entries are drafted.
var sections = []string{"tools", "resources", "prompts"}

func ToolsCommand(a *invoke.Invocation) *cobra.Command {
	var choice admission.Choice
	var pin []string
	var from importFlags
	var signIn, signOut string
	command := a.Reporting(&cobra.Command{
		Use: "tools [TARGET]", Short: "List what the targets offer, and draft the entries for what is not listed", Args: cobra.MaximumNArgs(1),
		Long: "List what the targets offer, and draft the entries for what is not listed.\n" +
			"Standard output is YAML to review and put in the contract. Exits 1 if a listed entry has changed, is missing or cannot be used.",
		RunE: func(command *cobra.Command, args []string) error {
			given := command.Flags().Changed
			switch {
			case len(args) > 0 && (given("import") || given("login") || given("logout")):
				return &statedir.InputError{Msg: "--import, --login and --logout take no other target", Hint: "to import some servers alone, use --only"}
			case given("import"):
				return importTools(a, from)
			case given("output") || given("only") || given("url"):
				return &statedir.InputError{Msg: "--output, --only and --url need --import"}
			case given("login"):
				return login(a, choice, signIn)
			case given("logout"):
				return logout(a, choice, signOut)
			}
			return tools(a, choice, args, pin)
		},
	})
	contractcmd.ContractFlag(command, &choice)
	contractcmd.ClassFlag(command, &choice)
	command.Flags().StringVar(&choice.Digest, "contract-digest", "", "refuse a contract that does not have this `DIGEST`")
	command.Flags().StringArrayVar(&pin, "pin", nil, "accept the target's present definition of the listed `TOOL`")
	command.Flags().StringVar(&from.file, "import", "", "print a contract for the servers in an MCP client's settings `FILE`, which it starts, or for an OpenAPI document")
	command.Flags().StringVarP(&from.output, "output", "o", "", "with --import, write the contract to a new `FILE`")
	command.Flags().StringArrayVar(&from.only, "only", nil, "with --import, take only the servers, operations or tags that match `PATTERN`")
	command.Flags().StringVar(&from.url, "url", "", "with --import, the API's `URL`, in place of the document's")
	command.Flags().StringVar(&signIn, "login", "", "sign in to the remote MCP server `TARGET`, in a browser")
	command.Flags().StringVar(&signOut, "logout", "", "sign out of `TARGET`, and revoke its tokens")
	command.MarkFlagsMutuallyExclusive("import", "login", "logout", "pin")
	for _, other := range []string{"contract", "class", "contract-digest"} {
		command.MarkFlagsMutuallyExclusive("import", other)
	}
	return command
}

func tools(a *invoke.Invocation, choice admission.Choice, only, pin []string) error {
	place, err := a.Open()
	if err != nil {
		return err
	}
	service, err := service.Survey(a.State, choice, place)
	if err != nil {
		return err
	}
	defer service.Close()
	c, _ := service.Contract()
	if len(only) > 0 && c.Target(only[0]) == nil {
		return &statedir.InputError{Msg: "the contract has no target " + only[0]}
	}
	for _, name := range pin {
		if t := c.Tool(name); t == nil || c.Target(t.Target).Kind == contract.HTTPTarget || len(only) > 0 && t.Target != only[0] {
			return &statedir.InputError{Msg: "--pin: " + name + " is not a listed tool of an MCP server or adapter that was asked about"}
		}
	}
	all, complete, taken := []offer{}, true, map[string]bool{}
	for _, t := range c.Targets {
		if len(only) > 0 && only[0] != t.Name {
			continue
		}
		for _, section := range sections {
			found, err := offersOf(a, service, t, section, pin, taken)
			answered := invoke.Succeeded(err)
			all, complete = append(all, found...), complete && (answered || !needs(c, t, section))
			if !answered && section == "tools" { // the other lists would say the same
				break
			}
		}
	}
	if a.JSON {
		bySection := map[string][]offer{"tools": {}}
		for _, o := range all {
			bySection[o.Section] = append(bySection[o.Section], o)
		}
		err = invoke.PrintJSON(bySection)
	} else {
		printOffers(all)
	}
	if err == nil && (!complete || slices.ContainsFunc(all, offer.isBlocked)) {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}

// needs reports whether it is a failure if a target cannot give one of its lists.
func needs(c *contract.Contract, t *contract.Target, section string) bool {
	return section == "tools" || slices.ContainsFunc(c.Content, func(entry *contract.Tool) bool {
		under, _ := contract.SplitName(entry.Name)
		return under == section && entry.Target == t.Name
	})
}

func offersOf(a *invoke.Invocation, service *service.Service, t *contract.Target, section string, pin []string, taken map[string]bool) (all []offer, err error) {
	c, _ := service.Contract()
	found, err := service.OffersUnder(context.Background(), t.Name, section)
	if err != nil {
		return nil, fmt.Errorf("the target %s: %w", t.Name, err)
	}
	for _, f := range found {
		o := offer{
			Target: t.Name, Section: section, Name: f.Name, ListedAs: append([]string{}, f.Listed...), State: "listed",
			Description: f.Description, Digest: f.Digest, Input: f.Input, Output: f.Output, Annotations: f.Annotations, Difference: difference(f),
		}
		switch at := slices.IndexFunc(f.Listed, func(name string) bool { return slices.Contains(pin, name) }); {
		case f.Flaw != "":
			o.State, o.Reason = "unusable", f.Flaw
		case at >= 0 && c.Tool(f.Listed[at]).Lock != "":
			if err := pinInLock(c.Tool(f.Listed[at]), f.Digest); err != nil {
				return all, err
			}
			o.State = "pinned"
		case at >= 0:
			if err := service.Pin(f.Listed[at], f.Definition, a.State.Operator().By); err != nil {
				return all, err
			}
			o.State = "pinned"
		case len(f.Listed) == 0 && section != "tools":
			o.State, o.Draft = "unlisted", draftContent(c, t.Name, f, taken)
		case len(f.Listed) == 0:
			o.State, o.Draft = "unlisted", draft(c, t.Name, f, taken)
		case f.Changed():
			o.State = "changed"
		case f.Pinned != nil:
			o.State = "pinned"
		}
		all = append(all, o)
	}
	for _, tool := range c.Callable() {
		o := offer{Target: t.Name, Section: section, Name: tool.Upstream, ListedAs: []string{tool.Name}, State: "missing"}
		if tool.IsResource() && tool.Pin == "" { // a server need not list each resource that it has
			o.State = "listed"
		}
		if under, _ := contract.SplitName(tool.Name); tool.Target != t.Name || under != section {
			continue
		} else if t.Kind == contract.HTTPTarget {
			o.State, o.Description, o.Input = "listed", tool.Method+" "+tool.Path, tool.Input
			all = append(all, o)
		} else if !slices.ContainsFunc(found, func(f toolcall.Offer) bool { return f.Name == tool.Upstream }) {
			all = append(all, o)
		}
	}
	return all, nil
}

func difference(o toolcall.Offer) string {
	if !o.Changed() || o.Pinned.Input == nil && o.Pinned.Annotations == nil {
		return ""
	}
	spell := func(p store.Pin) string {
		p.Digest = ""
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		_ = encoder.Encode(p) // its parts are JSON already
		return text.String()
	}
	now := store.Pin{Title: o.Title, Description: o.Description, Input: o.Input, Output: o.Output, Annotations: o.Annotations}
	return udiff.Unified("pinned", "now", spell(*o.Pinned), spell(now))
}

// freeKey makes a key of a target's name for something. prefix is that of resources or prompts, or empty for tools.
func freeKey(c *contract.Contract, prefix, upstream string, taken map[string]bool) string {
	name := strings.Map(func(r rune) rune {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r) || r == '.' || r == '-') {
			return r
		}
		return '_'
	}, upstream)
	for base, n := name, 1; name == "" || len(name) > 64 || taken[prefix+name] || c.Tool(prefix+name) != nil || strings.HasPrefix(name, "cordon_"); n++ {
		name = fmt.Sprintf("t%d_%.56s", n, base)
	}
	taken[prefix+name] = true
	return name
}

func quoteYAML(text string) string {
	quoted, _ := json.Marshal(text)
	return string(invoke.EscapeJSON(quoted))
}

// draftHead gives a target's words no way out of a comment or a quoted string.
func draftHead(key, target, description string) string {
	var text strings.Builder
	for line := range strings.Lines(strings.TrimSpace(description)) {
		fmt.Fprintf(&text, "  # %s\n", invoke.Escape(strings.TrimSpace(line)))
	}
	fmt.Fprintf(&text, "  %s:\n    target: %s\n", quoteYAML(key), quoteYAML(target))
	return text.String()
}

func draft(c *contract.Contract, target string, o toolcall.Offer, taken map[string]bool) string {
	name := freeKey(c, "", o.Name, taken)
	var text strings.Builder
	text.WriteString(draftHead(name, target, o.Description))
	if name != o.Name {
		fmt.Fprintf(&text, "    name: %s\n", quoteYAML(o.Name))
	}
	var hints struct {
		ReadOnlyHint   bool
		IdempotentHint *bool
	}
	_ = json.Unmarshal(o.Annotations, &hints)
	switch {
	case hints.ReadOnlyHint: // anything else counts as a write
		text.WriteString("    effect: read # the target says so; check that it is true\n")
	case hints.IdempotentHint == nil:
		text.WriteString("    # repeats: true # if the same call twice is meant twice, as a key press is\n")
	case !*hints.IdempotentHint:
		text.WriteString("    repeats: true # the target says that each call counts; remove this if a retry must not, as for a payment\n")
	}
	return text.String() + "    pin: " + o.Digest + "\n"
}

func printOffers(all []offer) {
	drafts := map[string]string{}
	for _, o := range all {
		about, _, _ := strings.Cut(o.Description, "\n")
		fmt.Fprintln(os.Stderr, invoke.Escape(fmt.Sprintf("%-8s  %s/%s  %.70s", o.State, o.Target, o.Name, about)))
		fmt.Fprint(os.Stderr, invoke.EscapeLines(o.Difference))
		if o.State == "changed" {
			invoke.Say("it is blocked; if the change is fine: cordon tools --pin %s", o.ListedAs[0])
		} else if o.State == "unusable" {
			invoke.Say("it is left out: %s", o.Reason)
		} else if o.Draft != "" {
			drafts[o.Section] += o.Draft
		}
	}
	for _, section := range sections {
		if drafts[section] != "" {
			fmt.Print(section + ":\n" + drafts[section])
		}
	}
	if len(drafts) > 0 {
		invoke.Say("put the entries that the agent needs in the contract; each write waits for approval unless it says otherwise")
	}
}
