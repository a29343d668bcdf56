package obeyed

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
)

const gitHooks = "git runs hooks from here"

// gitRules lists the settings that make git run or trust a file in ordinary use.
// An alias is not among them: the user chooses to run it.
var gitRules = []rule{
	{"core.hookspath", folder, gitHooks},
	{"init.templatedir", folder, "git copies hooks and settings from here into new repositories"},
	{"core.attributesfile", file, "git chooses filters and drivers by this file"},
	{"gpg.ssh.allowedsignersfile gpg.ssh.revocationfile", file, "git trusts signatures by this file"},
	{"http*.sslcainfo", file, "git trusts servers by this file"},
	{"http*.sslcapath", folder, "git trusts servers by the files in here"},
	{"core.fsmonitor", command, "git runs this to look for changes"},
	{"hook.*.command", command, "git runs this as a hook"},
	{"filter.*.clean filter.*.smudge filter.*.process lfs.extension.*.clean lfs.extension.*.smudge", command, "git runs this as a filter"},
	{"diff.external diff.*.command diff.*.textconv difftool.*.cmd difftool.*.path interactive.difffilter", command, "git runs this to show differences"},
	{"merge.*.driver mergetool.*.cmd mergetool.*.path", command, "git runs this to merge files"},
	{"core.sshcommand core.gitproxy core.alternaterefscommand remote.*.uploadpack remote.*.receivepack uploadpack.packobjectshook lfs.customtransfer.*.path", command, "git runs this to fetch or push"},
	{"core.editor sequence.editor trailer.*.cmd trailer.*.command", command, "git runs this to edit a message"},
	{"core.pager pager.*", command, "git runs this as its pager"},
	{"credential*.helper core.askpass", command, "git runs this to get credentials"},
	{"gpg*.program gpg.ssh.defaultkeycommand", command, "git runs this to sign and verify"},
	{"gc.recentobjectshook", command, "git runs this as it cleans up"},
	{"submodule.*.update", command, "git runs this to update a submodule"},
}

// hookNames are the files that git looks for in a folder of hooks.
const hookNames = `applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg
	commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive
	post-update reference-transaction push-to-checkout pre-auto-gc post-rewrite sendemail-validate post-index-change`

// readGit goes through every value, even one that is overridden or behind a
// condition, since the next checkout or edit can bring it into effect.
func (f *finder) readGit(repo Repo) {
	config := gitconfig.Effective(repo.GitDir, repo.CommonDir)
	base := cmp.Or(repo.WorkTree, repo.GitDir)
	for _, name := range config.Files {
		f.addFile(resolve(name, base), "git reads settings from here")
	}
	for _, s := range slices.Concat(config.Settings, config.Inactive) {
		at := slices.IndexFunc(gitRules, func(r rule) bool { return r.matches(s.Key) })
		if at >= 0 {
			f.addGitValue(gitRules[at], s.Value, base)
		}
	}
}

// addGitValue differs from addValue in that git expands no variables in a path.
func (f *finder) addGitValue(r rule, value, base string) {
	path, ok := gitconfig.ExpandPath(value, base)
	switch {
	case !ok:
	case r.kind == file:
		f.addFile(path, r.why)
	case r.kind == command && (value == "true" || value == "false"):
	case r.kind == command:
		f.addCommands(strings.TrimPrefix(value, "!"), base, r.why, 0)
		if isFile(path) { // some of these settings are one path, which may have spaces in it
			f.add(path, r.why)
		}
	case r.why == gitHooks && (contains(path, base) || contains(path, f.workspace)):
		for name := range strings.FieldsSeq(hookNames) { // the rest of such a folder is the project
			f.addFile(path+"/"+name, r.why)
		}
	default:
		f.add(path, r.why)
	}
}
