package obeyed

// A tool is a program whose settings can name files.
type tool struct {
	// names are its files in a project, below the folder at which their relative
	// paths start. One "*" may stand for part of the last name.
	names []string
	// userFiles are its files elsewhere. One whose variable is not set is skipped.
	userFiles []string
	// userBase leads from the folder of such a file to where its relative paths start. If empty, they start at the project.
	userBase string
	// prefix begins the environment variables that stand for its settings.
	prefix string
	parse  func(data []byte) []setting
	// rules have their keys in lower case, without "-" and "_".
	rules []rule
}

var tools = []*tool{npm, pnpm, yarn, classicYarn, bun, cargo, mise, direnv, lefthook, agents}

const (
	npmRuns      = "npm or pnpm runs this"
	nodeLoads    = "Node loads this before any script"
	yarnRuns     = "Yarn runs this whenever it starts"
	cargoRuns    = "cargo runs this"
	moreSettings = "a tool reads more settings from here"
	shellRuns    = "a shell runs this on entering the folder"
	shellLoads   = "a shell loads its environment from here on entering the folder"
)

var npmRules = []rule{
	{"pnpmfile globalpnpmfile", file, "pnpm runs this at each install"},
	{"scriptshell shell git editor browser *tokenhelper", command, npmRuns},
	{"nodegyp initmodule onloadscript", file, npmRuns},
	{"nodeoptions", nodeOptions, nodeLoads},
	{"userconfig globalconfig", include, moreSettings},
	{"onlybuiltdependenciesfile", file, "pnpm runs the install scripts of the packages listed here"},
	{"cafile", file, "npm or pnpm trusts servers by this file"},
}

var npm = &tool{
	names:     []string{".npmrc"},
	userFiles: []string{"~/.npmrc", "${XDG_CONFIG_HOME:-~/.config}/pnpm/rc", "/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "$NPM_CONFIG_PREFIX/etc/npmrc", "$NVM_BIN/../etc/npmrc"},
	prefix:    "npm_config_",
	parse:     parseINI,
	rules:     npmRules,
}

var pnpm = &tool{
	names:     []string{"pnpm-workspace.yaml"},
	userFiles: []string{"${XDG_CONFIG_HOME:-~/.config}/pnpm/config.yaml"},
	prefix:    "pnpm_config_",
	parse:     parseYAML,
	rules:     npmRules,
}

var yarn = &tool{
	names:     []string{".yarnrc.yml"},
	userFiles: []string{"~/.yarnrc.yml"},
	userBase:  ".",
	prefix:    "yarn_",
	parse:     parseYAML,
	rules: []rule{
		{"yarnpath plugins plugins.path", file, yarnRuns},
		{"rcfilename", include, moreSettings},
		{"injectenvironmentfiles", file, "Yarn loads its environment from here"},
		{"httpscafilepath", file, "Yarn trusts servers by this file"},
	},
}

var classicYarn = &tool{
	names:     []string{".yarnrc"},
	userFiles: []string{"~/.yarnrc", "${XDG_CONFIG_HOME:-~/.config}/yarn/config"},
	userBase:  ".",
	prefix:    "yarn_",
	parse:     parseYarnrc,
	rules: []rule{
		{"yarnpath", file, yarnRuns},
		{"scriptshell", command, "Yarn runs scripts with this"},
	},
}

var bun = &tool{
	names:     []string{"bunfig.toml"},
	userFiles: []string{"~/.bunfig.toml"},
	parse:     parseTOML,
	rules:     []rule{{"preload", file, "Bun loads this before any script"}},
}

var cargo = &tool{
	names:     []string{".cargo/config.toml", ".cargo/config"},
	userFiles: []string{"${CARGO_HOME:-~/.cargo}/config.toml", "${CARGO_HOME:-~/.cargo}/config"},
	userBase:  "..",
	prefix:    "cargo_",
	parse:     parseTOML,
	rules: []rule{
		{"build.rustc build.rustcwrapper build.rustcworkspacewrapper build.rustdoc doc.browser", command, cargoRuns},
		{"target.*.runner target.*.linker host*.runner host*.linker", command, cargoRuns},
		{"*credentialprovider registry.globalcredentialproviders credentialalias.*", command, "cargo runs this to get credentials"},
		{"include include.path", sibling, moreSettings},
		{"http.cainfo", file, "cargo trusts servers by this file"},
	},
}

// In mise's keys, the table named "_" leaves nothing between two dots.
var mise = &tool{
	names: []string{
		".config/mise/conf.d/*.toml", ".config/mise/config.toml", ".config/mise/config.*.toml", ".config/mise/mise.toml", ".config/mise.toml", ".config/mise.*.toml",
		".mise/conf.d/*.toml", ".mise/config.toml", ".mise/config.*.toml", "mise/conf.d/*.toml", "mise/config.toml", "mise/config.*.toml",
		"mise.toml", "mise.local.toml", "mise.*.toml", ".mise.toml", ".mise.local.toml", ".mise.*.toml",
	},
	userFiles: []string{"${XDG_CONFIG_HOME:-~/.config}/mise/config.toml", "$MISE_CONFIG_DIR/config.toml", "/etc/mise/config.toml"},
	prefix:    "mise_",
	parse:     parseTOML,
	rules: []rule{
		{"env..source env..source.path env..source.paths env.mise.source", script, shellRuns},
		{"env..file env..file.path env..file.paths env.mise.file envfile dotenv settings.envfile", file, shellLoads},
		{"hooks.* watchfiles.run", command, "mise runs this as a hook"},
		{"include", sibling, moreSettings},
		{"configfile globalconfigfile defaultconfigfilename overrideconfigfilenames", include, moreSettings},
	},
}

// direnv's rules have the commands of a script for keys. They serve for any script that a shell sources.
var direnv = &tool{
	names:     []string{".envrc"},
	userFiles: []string{"${XDG_CONFIG_HOME:-~/.config}/direnv/direnvrc", "~/.direnvrc"},
	parse:     parseScript,
	rules: []rule{
		{". source sourceenv sourceenvifexists", script, shellRuns},
		{"dotenv dotenvifexists", file, shellLoads},
		{"use", file, shellRuns},
		{"run", command, shellRuns},
	},
}

var lefthook = &tool{
	names: []string{".config/lefthook*", "lefthook.*", "lefthook-local.*", ".lefthook.*", ".lefthook-local.*"},
	parse: parseYAMLOrTOML,
	rules: []rule{
		{"sourcedir sourcedirlocal", folder, "lefthook runs hooks from here"},
		{"rc", script, "lefthook runs this before each hook"},
		{"extends", include, moreSettings},
	},
}

var agents = &tool{
	names:     []string{".claude/settings.json", ".claude/settings.local.json", ".codex/hooks.json", ".cursor/hooks.json", ".gemini/settings.json", ".github/hooks/*.json"},
	userFiles: []string{"${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json"},
	parse:     parseJSON,
	rules: []rule{
		{"hooks.*.command hooks.*.bash statusline.command", command, "an agent runs this as a hook"},
		{"apikeyhelper", command, "an agent runs this to get credentials"},
	},
}

// variables are the environment's own settings that name files. Their relative paths start at the workspace.
var variables = []rule{
	{"GIT_SSH GIT_SSH_COMMAND GIT_PROXY_COMMAND GIT_ASKPASS SSH_ASKPASS GIT_EXTERNAL_DIFF", command, "git runs this"},
	{"GIT_EDITOR GIT_SEQUENCE_EDITOR GIT_PAGER EDITOR VISUAL PAGER", command, "git and other tools run this"},
	{"GIT_TEMPLATE_DIR GIT_EXEC_PATH", folder, "git runs programs from here"},
	{"NODE_OPTIONS", nodeOptions, nodeLoads},
	{"RUSTC RUSTC_WRAPPER RUSTC_WORKSPACE_WRAPPER RUSTDOC", command, cargoRuns},
	{"LEFTHOOK_CONFIG PIP_CONFIG_FILE UV_CONFIG_FILE", file, moreSettings},
	{"BASH_ENV PYTHONSTARTUP", file, "an interpreter runs this when it starts"},
}
