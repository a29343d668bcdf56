package contractfile

import (
	"cmp"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// grammar is the table of every key. To add one, give it a row here, a field
// in Contract, a line in Text and a row in docs/contract.md. A row with only a
// name is refused as unsupported.
func grammar() shape {
	return section(
		key{"version", "The version of the contract format.", whole("1", contract.Version, checkVersion)},
		// Before the rest, so that this file's values come after those it extends.
		key{"extends", "Contract files, or preset:NAME, to merge into this one.", listOf(textual("../base.yaml", "", (*file).extend))},
		key{"lock", "A file of pins for the tools, as cordon tools --import writes it.", textual("cordon.lock", "", (*file).loadLock)},
		key{"name", "Runs with the same project and name share a private home.", verbatim("fix-tests", (*file).setName)},
		key{"isolation", "How the run is confined. Default: auto, which is namespaces, or landlock where the host refuses those.",
			choice(contract.Isolations, func(f *file, i contract.Isolation) { f.Isolation = contract.Stronger(f.Isolation, i) })},
		key{"nested", "Whether the run may make sandboxes and containers of its own. Default: false.", yesOrNo(func(f *file, on bool) { f.Nested = on })},
		key{"image", "The system that the run has: a registry's reference, oci:PATH or docker-archive:PATH. Omitted: the host's.",
			textual("registry.test/python:3.13", "", (*file).setImage)},
		key{"user", "With root, the run can install packages in its image. Omitted: you.",
			choice([]contract.User{contract.Root}, func(f *file, u contract.User) { f.User = u })},
		key{"files", "What the run sees of the file system.", checked(section(filesKeys()...), (*file).CheckStaged)},
		// Before env, which is checked against the sources that this file leaves in place.
		key{"secrets", "Credentials that stay outside. Inside, each name is a variable that holds a placeholder.", secretsTable()},
		key{"env", "Environment variables beyond the built-in ones.", checked(envSection(), (*file).checkVariables)},
		key{"commands", "Programs that may be executed: names, or paths of files or folders. Omitted: any.",
			nonEmpty(verbatim("git", (*file).addCommand), "list the programs that may run, or remove the key to allow any")},
		key{"limits", "Bounds on what the run may use. Memory, processes and disk have defaults, set from the machine's size.", section(limitsKeys()...)},
		key{"waive", "Protections that the run may go without where the host lacks them.",
			listOf(choice(contract.Waivers, func(f *file, w contract.Waiver) { f.Waive = contract.AddNew(f.Waive, w) }))},
		key{"network", "What the run may contact, and what may contact it.", checked(section(networkKeys()...), (*file).checkNetwork)},
		key{"verify", "Programs that must accept the result before it is promoted.", checked(listOf(verifierShape()), (*file).CheckStaged)},
		key{"promote", "Where the result goes. Omitted: back into the workspace.", checked(promoteSection(), (*file).CheckStaged)},
		key{"sandbox_tools", "What a harness may execute in a disposable sandbox. Omitted: it gets none.",
			listOf(choice(sandboxTools, func(f *file, name string) { f.SandboxTools = contract.AddNew(f.SandboxTools, name) }))},
		key{"sandbox_recipes", "What the recipe of a disposable sandbox may have. Omitted: anything.", recipesShape()},
		key{"issuers", "Identity providers whose JWTs open runs at cordon serve.", issuersTable()},
		key{"delegation", "What the run may hand to sub-agents.", delegationSection()},
		key{"environments", "The environments whose targets may be called. Default: sandbox.",
			nonEmpty(choice(environments, func(f *file, e contract.Environment) { f.Environments = contract.AddNew(f.Environments, e) }), "list environments, or remove the key for sandbox alone")},
		key{"writes_require", "What every write by a tool must have, whatever its entry says.",
			listOf(choice([]contract.Requirement{contract.RequireKey, contract.RequireApproval}, func(f *file, r contract.Requirement) { f.WritesRequire = contract.AddNew(f.WritesRequire, r) }))},
		key{"targets", "Systems on which Cordon acts for the agent.", targetsTable()},
		key{"tools", "What the agent may ask of the targets.", toolsTable()},
		key{"resources", "The resources of MCP servers that the agent may read.", resourcesTable()},
		key{"prompts", "The prompts of MCP servers that the agent may get.", promptsTable()},
		key{"budgets", "Bounds on spending, by unit. The unit actions counts calls.", budgetsTable()},
	)
}

var sandboxTools = []string{"shell", "read_file", "write_file", "edit_file", "list_files", "search"}

// recipesShape keeps an empty list, which allows nothing, apart from an absent one.
func recipesShape() shape {
	parts := listOf(choice(contract.RecipeParts, func(f *file, part contract.RecipePart) { f.SandboxRecipes = contract.AddNew(f.SandboxRecipes, part) }))
	return shape{parts.schema, parts.example, func(f *file, name string, n *node) error {
		f.SandboxRecipes = append([]contract.RecipePart{}, f.SandboxRecipes...)
		return parts.read(f, name, n)
	}}
}

func filesKeys() []key {
	seed := func(name string) shape {
		return verbatim(`"token: ${API_KEY}"`, func(f *file, text string) error { return f.setSeed(name, text) })
	}
	return []key{
		{"workspace", "What becomes of writes to the workspace. Default: staged.", choice(contract.Modes, (*file).setWorkspace)},
		{"read", "Readable paths beyond the system folders and the tools on PATH.", listOf(textual("~/sdk", "", (*file).addRead))},
		{"write", "Paths that are written directly, not staged.", listOf(textual("~/scratch", "", (*file).addWrite))},
		{"home", "Paths under the home folder, copied into the private home for each run.", listOf(textual("~/.vimrc", "", (*file).addHome))},
		{"settings", "Like home, with every credential in the copies replaced.", listOf(textual("~/.config/tool", "", (*file).addSettings))},
		{"seed", "Files under the home folder, with their text, made afresh for each run.", table(`{~/.toolrc: "token: ${API_KEY}"}`, `^[^/]`, seedPath, seed)},
		{"hide", "Globs that are unreadable inside, from the workspace or absolute.", listOf(textual(".env", "", (*file).addHide))},
		{"protect", "Globs, from the workspace, whose changes are held at apply.", listOf(textual(`"deploy/**"`, "", (*file).addProtect))},
		{"reveal", "Globs, from the workspace, of files that are shown with their credentials.", listOf(textual(".env.test", "", (*file).addReveal))},
	}
}

const (
	namePattern = `^[A-Za-z_][A-Za-z0-9_]*$`
	timePattern = `^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`
	hostPattern = `^(\*\.)?[A-Za-z0-9_.:\[\]-]+$`
)

func secretsTable() shape {
	const example = `{API_KEY: {from: "env:API_KEY", hosts: [api.example.test]}}`
	fields := section(
		key{"from", "env:NAME, file:PATH, dotenv:PATH#NAME, setting:PATH#KEY, command:LINE, login:claude or login:codex.", textual(`"env:API_KEY"`, `^(env|file|dotenv|setting|command|login):.`, (*file).setFrom)},
		key{"hosts", "Hosts that may be sent it. The default port is 443.", listOf(textual("api.example.test", hostPattern, (*file).bindHost))},
		key{"in", "header:NAME or query:NAME. Default: header:authorization.",
			nonEmpty(textual(`"header:x-api-key"`, `^(header|query):.`, (*file).addPlace), "name a place, or remove the key for header:authorization")},
		key{"plain_http", "Also send it without TLS, to loopback only.", yesOrNo(func(f *file, on bool) { f.secret.PlainHTTP = on })},
		key{"refresh", "How long a command's output is kept.", measure("5m", timePattern, (*file).setRefresh)},
	)
	return table(example, namePattern, variableName, func(secret string) shape {
		return shape{fields.schema, example, func(f *file, name string, n *node) error {
			f.openSecret(secret)
			if err := fields.read(f, name, n); err != nil {
				return err
			}
			return n.locate(f.closeSecret())
		}}
	})
}

func envSection() shape {
	value := func(name string) shape {
		return verbatim(`"-count=1"`, func(f *file, value string) error { return f.setVariable(name, value) })
	}
	return section(
		key{"pass", "Variables taken from the caller.", listOf(textual("CI", namePattern, (*file).passVariable))},
		key{"set", "Variables with fixed values.", table("{GOFLAGS: -count=1}", namePattern, variableName, value)},
	)
}

func limitsKeys() []key {
	const sizePattern = `^[0-9]+(\.[0-9]+)? ?(B|kB|[KMGT]i?B)$`
	return []key{
		{"time", "Wall-clock time, such as 90s, 30m or 1h30m.", measure("30m", timePattern,
			func(f *file, s string) error { return lower(&f.Limits.Time, s, parseDuration) })},
		{"memory", "Memory, such as 512MiB or 4GiB, or none.", orNone(measure("4GiB", sizePattern,
			func(f *file, s string) error { return lower(&f.Limits.Memory, s, ParseSize) }),
			func(f *file) { f.Limits.Memory = cmp.Or(f.Limits.Memory, contract.Unlimited) })},
		{"processes", "Processes and threads at one time, or none.", orNone(whole("1024", maxProcesses,
			func(f *file, s string) error { return lower(&f.Limits.Processes, s, parseProcesses) }),
			func(f *file) { f.Limits.Processes = cmp.Or(f.Limits.Processes, contract.Unlimited) })},
		{"cpu", "Processors' worth of time, such as 2 or 0.5.", scalar(schema{"type": "number", "minimum": 0.01, "maximum": maxCPU}, "a number without quotes", "2", []kind{number},
			func(f *file, s string) error { return lower(&f.Limits.CPU, s, parseCPU) })},
		{"disk", "Disk space, such as 10GiB, or none.", orNone(measure("10GiB", sizePattern,
			func(f *file, s string) error { return lower(&f.Limits.Disk, s, ParseSize) }),
			func(f *file) { f.Limits.Disk = cmp.Or(f.Limits.Disk, contract.Unlimited) })},
		{"result_size", "The size of what is promoted, such as 100MiB.", measure("100MiB", sizePattern,
			func(f *file, s string) error { return lower(&f.Limits.ResultSize, s, ParseSize) })},
		{"result_entries", "Files, folders and links in what is promoted.", whole("10000", maxResultEntries,
			func(f *file, s string) error { return lower(&f.Limits.ResultEntries, s, parseEntries) })},
	}
}

func networkKeys() []key {
	address := func(name string) shape {
		return textual("192.0.2.10", `^[0-9A-Fa-f:.\[\]]+$`, func(f *file, addr string) error { return f.pin(name, addr) })
	}
	return []key{
		{"allow", "Hosts that may be contacted. The default port is 443.", listOf(ruleShape())},
		{"unlisted", "What becomes of other hosts. Default: deny.", choice([]string{"deny", "ask"}, (*file).setUnlisted)},
		{"quiet", "Hosts, or HOST/PATH globs, whose refusal is logged and not mentioned, such as telemetry.", listOf(textual("stats.example.test", `^(\*\.)?[A-Za-z0-9_.:\[\]-]+(/.*)?$`, (*file).addQuiet))},
		{"resolve", "Names pinned to addresses, which may be private.", table("{git.test: 192.0.2.10}", `^[A-Za-z0-9_.-]+$`, pinnedName, address)},
		{"publish", "Sandbox ports offered on the host's loopback.", listOf(port((*file).publish))},
		{"host_ports", "Host loopback ports offered in the sandbox.", listOf(port((*file).addHostPort))},
		{"ca_files", "PEM files of extra roots for the hosts' certificates.", listOf(textual("company-ca.pem", "", (*file).addCAFile))},
		{"proxy", "The HTTP proxy through which hosts are reached.", textual("http://proxy.example.test:3128", `^https?://[^@]+$`, (*file).setProxy)},
		{"proxy_auth", "A source that gives the proxy's user:password.", textual(`"env:PROXY_LOGIN"`, `^(env|file|dotenv|command):.`, (*file).setProxyAuth)},
		{"no_proxy", "Hosts that are dialled directly, on any port.", listOf(textual(`"*.example.test"`, hostPattern, (*file).addNoProxy))},
	}
}

// ruleShape is an entry of network.allow, in its short or its long form.
func ruleShape() shape {
	const example = "docs.example.test"
	short := textual(example, `^((tcp|udp)://)?(\*\.)?[A-Za-z0-9_.:\[\]-]+$`, (*file).Allow)
	long := section(
		key{"host", "A name, *.name for its subdomains, or an address.", textual(example, hostPattern, (*file).setRuleHost)},
		key{"port", "Default: 443.", port(func(f *file, p uint16) error { f.rule.Port = p; return nil })},
		key{"protocol", "Default: tcp.", choice([]contract.Protocol{contract.TCP, contract.UDP}, func(f *file, p contract.Protocol) { f.rule.Protocol = p })},
		key{"methods", "HTTP methods. Omitted: any.", nonEmpty(textual("GET", `^[A-Za-z_-]+$`, (*file).addMethod), "list methods, or remove the key to allow any")},
		key{"paths", "Globs of HTTP paths. Omitted: any.", nonEmpty(textual(`"/v1/**"`, `^/`, (*file).addRequestPath), "list paths, or remove the key to allow any")},
		key{"websocket", "Whether these requests may upgrade. Default: false.", yesOrNo(func(f *file, on bool) { f.rule.WebSocket = on })},
		key{"approve", "Whether a reviewer decides on each of these requests. Default: false.", yesOrNo(func(f *file, on bool) { f.rule.Approve = on })},
		key{"fallback", "With approve: ask only about the requests that no other rule allows. Default: false.", yesOrNo(func(f *file, on bool) { f.rule.Fallback = on })},
		key{"graphql", "What the body may be: query, or pull-requests:OWNER/NAME on GitHub. Omitted: anything.",
			nonEmpty(textual("query", `^(query|pull-requests:.+/.+)$`, (*file).addGraphQL), "list kinds of request, or remove the key to allow any body")},
	)
	long.schema["type"], long.schema["required"] = "object", []string{"host"}
	return shape{schema{"oneOf": []schema{short.schema, long.schema}}, example, func(f *file, name string, n *node) error {
		switch {
		case n.kind != mapping:
			return short.read(f, name, n)
		case len(n.keys) == 1 && n.items[0].kind == number && n.get("port") == nil:
			return n.problem("a space after the colon makes this a mapping", "write "+quote(n.keys[0].text+":"+n.items[0].text))
		}
		f.rule = contract.RequestRule{}
		if err := long.read(f, name, n); err != nil {
			return err
		}
		if n.get("host") == nil {
			return n.problem(name+" has no host", "write it like this: {host: ntp.example.test, port: 123, protocol: udp}")
		}
		if f.rule.Host.IsLocalhost() && n.get("port") == nil {
			return n.locate(contract.LocalhostNeedsPort())
		}
		if n.get("methods") != nil || n.get("paths") != nil || n.get("websocket") != nil || f.rule.Approve || f.rule.Fallback || f.rule.GraphQL != nil {
			return n.locate(f.Network.AddRequests(f.rule))
		}
		return n.locate(f.Network.AddRule(f.rule.Rule))
	}}
}

func (f *file) setUnlisted(word string) {
	f.denyUnlisted = f.denyUnlisted || word == "deny"
	f.Network.AskUnlisted = !f.denyUnlisted
}

func (f *file) setWorkspace(m contract.Mode) {
	if f.Files.Workspace == "" || slices.Index(contract.Modes, m) < slices.Index(contract.Modes, f.Files.Workspace) {
		f.Files.Workspace = m
	}
}
