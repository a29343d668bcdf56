package held

const (
	agentSettings = "an agent obeys these settings"
	agentPrompt   = "an agent follows these instructions"
	editorConfig  = "an editor runs tasks or code from here"
	hookConfig    = "git hooks run commands from here"
	shellConfig   = "a shell runs this on entering the folder"
	toolConfig    = "a package manager runs or fetches what this names"
	ciConfig      = "CI runs this with its own credentials"
)

// builtin lists what the host runs or obeys without being asked to. A row is
// a name, or a folder and a name, in lower case. It matches at any depth and
// in any letter case, and covers everything below it.
var builtin = [...]struct{ name, why string }{
	{"cordon.yaml", "Cordon reads its contract from here"},
	{".cordon", "Cordon reads its settings from here"},

	{".claude", agentSettings},
	{".claude.json", agentSettings},
	{".codex", agentSettings},
	{".agents", agentSettings},
	{".gemini", agentSettings},
	{".cursor", agentSettings},
	{".windsurf", agentSettings},
	{".continue", agentSettings},
	{".roo", agentSettings},
	{".kiro", agentSettings},
	{".amazonq", agentSettings},
	{".opencode", agentSettings},
	{"opencode.json", agentSettings},
	{"opencode.jsonc", agentSettings},
	{".aider.conf.yml", agentSettings},
	{".mcp.json", "an agent starts the servers listed here"},

	{"agents.md", agentPrompt},
	{"agents.override.md", agentPrompt},
	{"claude.md", agentPrompt},
	{"claude.local.md", agentPrompt},
	{"gemini.md", agentPrompt},
	{".cursorrules", agentPrompt},
	{".windsurfrules", agentPrompt},
	{".clinerules", agentPrompt},
	{".github/copilot-instructions.md", agentPrompt},
	{".github/instructions", agentPrompt},

	{".vscode", editorConfig},
	{".idea", editorConfig},
	{".zed", editorConfig},
	{".helix", editorConfig},
	{".devcontainer", editorConfig},
	{".devcontainer.json", editorConfig},
	{".exrc", editorConfig},
	{".vimrc", editorConfig},
	{".lvimrc", editorConfig},
	{".nvimrc", editorConfig},
	{".nvim.lua", editorConfig},
	{".dir-locals.el", editorConfig},

	{".husky", hookConfig},
	{".githooks", hookConfig},
	{".pre-commit-config.yaml", hookConfig},
	{"lefthook.yml", hookConfig},
	{"lefthook.yaml", hookConfig},
	{"lefthook-local.yml", hookConfig},
	{".lefthook.yml", hookConfig},
	{".lefthook", hookConfig},
	{".gitmodules", "git fetches from the addresses listed here"},
	{".gitconfig", "git runs commands named here"},
	{".lfsconfig", "git sends large files to the address named here"},

	{".envrc", shellConfig},
	{".direnv", shellConfig},
	{"mise.toml", shellConfig},
	{".mise.toml", shellConfig},
	{"mise.local.toml", shellConfig},
	{".gdbinit", "a debugger runs this when it starts"},

	{".npmrc", toolConfig},
	{".yarnrc", toolConfig},
	{".yarnrc.yml", toolConfig},
	{".pnpmfile.cjs", toolConfig},
	{".cargo/config", toolConfig},
	{".cargo/config.toml", toolConfig},

	{".github/workflows", ciConfig},
	{".gitlab-ci.yml", ciConfig},
}
