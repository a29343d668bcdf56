package protected

import (
	"slices"
	"strings"
)

const (
	cordonConfig  = "Cordon reads its settings from here"
	agentSettings = "an agent obeys these settings"
	agentPrompt   = "an agent follows these instructions"
	agentServers  = "an agent starts the servers listed here"
	agentHooks    = "an agent runs commands from here"
	agentIgnores  = "this keeps an agent from reading the files that it lists"
	editorConfig  = "an editor runs tasks or code from here"
	hookConfig    = "git hooks run commands from here"
	shellConfig   = "a shell runs this on entering the folder"
	debuggerInit  = "a debugger runs this when it starts"
	toolConfig    = "a package manager runs or fetches what this names"
	toolCode      = "a package manager runs this whenever it starts"
	ciConfig      = "CI runs this with its own credentials"
	envFile       = "agents and other tools load their environment from here"
)

// A row is a name, or a folder and a name, in lower case. The name may have one
// "*". A row matches at any depth and in any letter case, and covers everything below it.
type row struct{ name, why string }

// builtin lists what the host runs or obeys without being asked to.
// Environment files, which no row can describe, are in envfile.go.
var builtin = [...]row{
	{"cordon.yaml", "Cordon reads its contract from here"},
	{".cordon", cordonConfig},

	{".agent", agentSettings},
	{".agents", agentSettings},
	{".aider-desk", agentSettings},
	{".aider.conf.yml", agentSettings},
	{".aider.model.settings.yml", agentSettings},
	{".amazonq", agentSettings},
	{".amp", agentSettings},
	{".augment", agentSettings},
	{".claude", agentSettings},
	{".claude.json", agentSettings},
	{".cline", agentSettings},
	{".codebuddy", agentSettings},
	{".codex", agentSettings},
	{".continue", agentSettings},
	{".continuerc.json", agentSettings},
	{".copilot", agentSettings},
	{".crush.json", agentSettings},
	{"crush.json", agentSettings},
	{".crush/skills", agentPrompt},
	{".cursor", agentSettings},
	{".devin", agentSettings},
	{".factory", agentSettings},
	{".gemini", agentSettings},
	{".goose", agentSettings},
	{".junie", agentSettings},
	{".kilo", agentSettings},
	{".kilocode", agentSettings},
	{"kilo.json", agentSettings},
	{"kilo.jsonc", agentSettings},
	{".kiro", agentSettings},
	{".opencode", agentSettings},
	{"opencode.json", agentSettings},
	{"opencode.jsonc", agentSettings},
	{".openhands", agentSettings},
	{".pi", agentSettings},
	{".qoder", agentSettings},
	{".qwen", agentSettings},
	{".roo", agentSettings},
	{".roomodes", agentSettings},
	{".trae", agentSettings},
	{".vibe", agentSettings},
	{".warp", agentSettings},
	{".windsurf", agentSettings},
	{".worktreeinclude", agentSettings},
	{".mcp.json", agentServers},
	{".lsp.json", agentServers},

	{".github/agents", agentPrompt},
	{".github/chatmodes", agentPrompt},
	{".github/copilot", agentSettings},
	{".github/copilot-instructions.md", agentPrompt},
	{".github/extensions", agentHooks},
	{".github/hooks", agentHooks},
	{".github/instructions", agentPrompt},
	{".github/lsp.json", agentServers},
	{".github/mcp.json", agentServers},
	{".github/prompts", agentPrompt},
	{".github/skills", agentPrompt},

	{"/agent.md", agentPrompt}, // only at the top: further down it is usually an ordinary page
	{"agents.md", agentPrompt},
	{"agents.local.md", agentPrompt},
	{"agents.override.md", agentPrompt},
	{"claude.md", agentPrompt},
	{"claude.local.md", agentPrompt},
	{"crush.md", agentPrompt},
	{"crush.local.md", agentPrompt},
	{"gemini.md", agentPrompt},
	{"qwen.md", agentPrompt},
	{"warp.md", agentPrompt},
	{".aiassistant", agentPrompt},
	{".augment-guidelines", agentPrompt},
	{".clinerules*", agentPrompt},
	{".cursorrules", agentPrompt},
	{".goosehints", agentPrompt},
	{".kilocoderules*", agentPrompt},
	{".roorules*", agentPrompt},
	{".rules", agentPrompt},
	{".windsurfrules", agentPrompt},

	{".aiexclude", agentIgnores},
	{".cursorignore", agentIgnores},
	{".geminiignore", agentIgnores},

	{".vscode", editorConfig},
	{"*.code-workspace", editorConfig},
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
	{".lazy.lua", editorConfig},
	{".dir-locals.el", editorConfig},
	{".dir-locals-2.el", editorConfig},

	{".husky", hookConfig},
	{".huskyrc*", hookConfig},
	{"husky.config.*", hookConfig},
	{".simple-git-hooks.*", hookConfig},
	{"simple-git-hooks.js", hookConfig},
	{"simple-git-hooks.cjs", hookConfig},
	{"simple-git-hooks.mjs", hookConfig},
	{"simple-git-hooks.json", hookConfig},
	{".lintstagedrc*", hookConfig},
	{"lint-staged.config.*", hookConfig},
	{".nano-staged.*", hookConfig},
	{".cargo-husky", hookConfig},
	{".rusty-hook.toml", hookConfig},
	{"rusty-hook.toml", hookConfig},
	{".githooks", hookConfig},
	{".pre-commit-config.yaml", hookConfig},
	{".pre-commit-config.yml", hookConfig},
	{"prek.toml", hookConfig},
	{"lefthook.yml", hookConfig},
	{"lefthook.yaml", hookConfig},
	{"lefthook.toml", hookConfig},
	{"lefthook.json", hookConfig},
	{"lefthook.jsonc", hookConfig},
	{"lefthook-local.*", hookConfig},
	{".lefthook*", hookConfig}, // the same files with a dot, and the folders of scripts
	{".config/lefthook*", hookConfig},
	{".gitmodules", "git fetches from the addresses listed here"},
	{".gitconfig", "git runs commands named here"},
	{".lfsconfig", "git sends large files to the address named here"},

	{".envrc", shellConfig},
	{".direnv", shellConfig},
	{"mise.toml", shellConfig},
	{"mise.*.toml", shellConfig},
	{".mise.toml", shellConfig},
	{".mise.*.toml", shellConfig},
	{".mise", shellConfig},
	{".config/mise", shellConfig},
	{"mise/config.toml", shellConfig},
	{"mise/config.*.toml", shellConfig},
	{"mise/conf.d", shellConfig},
	{"miserc.toml", shellConfig},
	{".miserc*.toml", shellConfig},
	{".rtx*.toml", shellConfig},
	{".tool-versions", "a version manager can be made to run any program from here"},
	{".gdbinit", debuggerInit},
	{".lldbinit", debuggerInit},

	{".npmrc", toolConfig},
	{".yarnrc", toolConfig},
	{".yarnrc.yml", toolConfig},
	{".yarn/releases", toolCode},
	{".yarn/plugins", toolCode},
	{".yarn/sdks", editorConfig},
	{".pnpmfile.cjs", toolCode},
	{".pnpmfile.mjs", toolCode},
	{"pnpm-workspace.yaml", toolConfig}, // pnpm keeps its settings here, pnpmfile among them
	{".corepack.env", toolConfig},
	{"bunfig.toml", toolConfig},
	{".cargo/config", toolConfig},
	{".cargo/config.toml", toolConfig},
	{"rust-toolchain", toolConfig}, // it can name a folder to run cargo from
	{"rust-toolchain.toml", toolConfig},

	{".github/workflows", ciConfig},
	{".github/actions", ciConfig},
	{".gitea/workflows", ciConfig},
	{".forgejo/workflows", ciConfig},
	{".gitlab-ci.yml", ciConfig},
	{".circleci", ciConfig},
	{".buildkite", ciConfig},
	{"buildkite.yml", ciConfig},
	{"buildkite.yaml", ciConfig},
	{"buildkite.json", ciConfig},
	{"buildkite/pipeline.yml", ciConfig},
	{"buildkite/pipeline.yaml", ciConfig},
	{"buildkite/pipeline.json", ciConfig},
	{".travis.yml", ciConfig},
	{"azure-pipelines.yml", ciConfig},
	{"bitbucket-pipelines.yml", ciConfig},
}

// worktreeParents are the agents' folders whose "worktrees" holds ordinary checkouts.
var worktreeParents = []string{".claude", ".codebuddy", ".codex", ".cursor", ".gemini", ".kilo", ".kilocode", ".qwen", ".windsurf"}

// packageFolders hold installed packages, which often ship their authors' CI
// and editor settings. No tool looks for those there.
var packageFolders = []string{"node_modules", "site-packages"}

// obeyedInPackages reports whether a row holds inside an installed package too.
// An agent picks up the instructions and skills beside any file that it reads.
func obeyedInPackages(why string) bool {
	return why == agentPrompt || why == agentSettings
}

// templateWords mark an environment file as a model to copy, which no tool loads.
var templateWords = []string{"example", "examples", "sample", "template", "tmpl", "tpl"}

// isEnvFile reports whether a file with this folded name is loaded into a
// program's environment. A folder named .env is usually Python's, and is not.
func isEnvFile(name string) bool {
	variant, ok := strings.CutPrefix(name, ".env.")
	if !ok {
		return name == ".env" || name == ".flaskenv"
	}
	for word := range strings.SplitSeq(variant, ".") {
		if slices.Contains(templateWords, word) {
			return false
		}
	}
	return true
}
