package standin

import (
	"path"
	"slices"
	"strings"
)

// How much of a file is searched. A larger one is shown as it is.
const (
	MaxSettingsSize = 16 << 20
	maxOtherSize    = 1 << 20
)

// IsSearched reports whether a file of this path and size may get stand-ins.
func IsSearched(file string, size int64) bool {
	return size > 0 && (size <= maxOtherSize || size <= MaxSettingsSize && IsSettings(file))
}

// IsSettings reports whether a file is one in which people keep credentials, or a back-up of one.
func IsSettings(file string) bool {
	_, is := settingsName(file)
	return is
}

// IsEnvironment reports whether a file is one of environment variables, such as .env.local.
func IsEnvironment(file string) bool {
	name := strings.ToLower(path.Base(file))
	return !isCode(name) && (strings.Contains(name, ".env") || strings.HasPrefix(name, "env.") || strings.HasPrefix(name, ".dev.vars") || name == ".flaskenv")
}

// IsWellKnown reports whether a file is one of variables, or one in which a particular tool keeps credentials.
func IsWellKnown(file string) bool {
	name := strings.ToLower(path.Base(file))
	return IsEnvironment(name) || slices.Contains(settingsFiles, name) || strings.HasPrefix(name, "secrets.") && !isCode(name)
}

// IsInstalled reports whether a folder of this name gets its contents from a registry or a compiler, and not from the user.
func IsInstalled(name string) bool {
	return slices.Contains([]string{"node_modules", "site-packages", "bower_components", "vendor", "objects", "deps", "cache", "__pycache__"}, name)
}

var (
	settingsFiles = []string{
		".npmrc", "npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmrc", ".bunfig.toml", "bunfig.toml", ".pypirc", "pip.conf", "pip.ini", "uv.toml", "auth.toml", "auth.json",
		".condarc", ".gemrc", "gradle.properties", "nuget.config", ".netrc", "_netrc", ".git-credentials", ".gitconfig", ".gitmodules", "config", "config.worktree",
		".pgpass", ".my.cnf", ".htpasswd", ".s3cfg", ".boto", ".dockercfg", ".terraformrc", ".sentryclirc", ".vault-token", "kubeconfig", ".mcp.json", "mcp.json",
		"launch.json", "mise.toml", ".mise.toml", "database.yml", "wp-config.php", "local_settings.py", "id_rsa", "id_ecdsa", "id_ed25519", "id_dsa", "env",
	}
	settingsEndings = []string{".pem", ".key", ".p8", ".tfvars", ".tfstate", ".kubeconfig", ".secret", ".secrets", ".token"}
	// A file in one of these formats is settings if its name has one of the words.
	settingsFormats = []string{"", ".json", ".jsonc", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".config", ".properties", ".xml", ".txt", ".sh"}
	settingsWords   = []string{
		"config", "conf", "settings", "appsettings", "local", "override", "compose", "application", "env", "secret", "secrets", "credential", "credentials",
		"creds", "token", "tokens", "key", "keys", "apikey", "keystore", "password", "passwords", "auth", "account", "serviceaccount", "adminsdk", "tfvars",
	}
	// So is any file directly in one of these folders.
	settingsFolders = []string{".aws", ".azure", ".kube", ".docker", ".ssh", ".secrets", "secrets", ".envs", "envs", ".credentials", "credentials", ".vercel", ".netlify"}
	backUpEndings   = []string{"~", "#", ".bak", ".backup", ".old", ".orig", ".save", ".tmp", ".swp", ".swo"}
)

// settingsName also returns the path that tells a file's format, which for a back-up is that of its original.
func settingsName(file string) (original string, is bool) {
	dir, name := path.Split(file)
	for _, ending := range backUpEndings {
		name = strings.TrimSuffix(name, ending)
	}
	name = strings.TrimPrefix(name, "#")
	lower := strings.ToLower(name)
	ending := path.Ext(lower)
	if ending == lower {
		ending = ""
	}
	switch {
	case IsWellKnown(lower), slices.Contains(settingsEndings, path.Ext(lower)):
		is = true
	case slices.Contains(settingsFormats, ending):
		words := strings.FieldsFunc(strings.TrimSuffix(lower, ending), func(r rune) bool { return r < 'a' || r > 'z' })
		is = slices.Contains(settingsFolders, path.Base(dir)) || slices.ContainsFunc(words, func(word string) bool { return slices.Contains(settingsWords, word) })
	}
	return dir + name, is
}

func isCode(name string) bool {
	return slices.Contains([]string{".js", ".mjs", ".cjs", ".ts", ".tsx", ".py", ".go", ".rb", ".rs", ".md"}, path.Ext(name))
}
