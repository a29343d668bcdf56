package layout

import (
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// A gitKind says what a setting of git's needs in order to work in a sandbox.
type gitKind int

const (
	gitPlain    gitKind = iota // nothing
	gitLogin                   // it holds or fetches a credential
	gitHostOnly                // it is about the host's network, services or other repositories
	gitSigning                 // the user's key
	gitStorage                 // the folder of large files
	gitUserFile                // a file that has a usual place in ~/.config/git
	gitFile
	gitFolder
	gitCommand // a program, without which git does as it would by default
	gitFilter  // a program, without which git would store other content
)

// gitKinds names settings without their subsections. A section alone stands for all in it.
var gitKinds = []struct {
	kind gitKind
	keys string
}{
	{gitLogin, `credential sendemail imap core.askpass core.sshcommand http.extraheader http.cookiefile http.savecookies
		http.sslcert http.sslkey http.sslcertpasswordprotected http.proxysslcert http.proxysslkey http.proxysslcertpasswordprotected`},
	{gitHostOnly, `http.proxy https.proxy remote.proxy core.gitproxy http.curloptresolve core.fsmonitor maintenance trace2 safe.directory scalar`},
	{gitSigning, `commit.gpgsign tag.gpgsign tag.forcesignannotated push.gpgsign user.signingkey gpg.program gpg.defaultkeycommand`},
	{gitStorage, `lfs.storage`},
	{gitUserFile, `core.excludesfile core.attributesfile`},
	{gitFile, `commit.template gpg.allowedsignersfile gpg.revocationfile diff.orderfile mailmap.file blame.ignorerevsfile
		fsck.skiplist format.signaturefile http.sslcainfo`},
	{gitFolder, `core.hookspath init.templatedir http.sslcapath`},
	{gitFilter, `filter.clean filter.smudge filter.process`},
	{gitCommand, `core.pager pager core.editor sequence.editor interactive.difffilter diff.external diff.command diff.textconv
		merge.driver difftool.cmd difftool.path mergetool.cmd mergetool.path hook.command trailer.cmd trailer.command lfs.path`},
}

// gitSections are those that are taken from a file which only the repository's own settings include.
var gitSections = strings.Fields(`user author committer core commit tag gpg pull push fetch merge rebase diff alias filter lfs url color`)

func kindOfGitSetting(s gitconfig.Setting) gitKind {
	section, subsection, name := gitconfig.SplitKey(s.Key)
	if section == "url" && strings.HasPrefix(s.Value, "http") && isSSH(subsection) { // a run has tokens at most, and no SSH key
		return gitLogin
	}
	for _, row := range gitKinds {
		for key := range strings.FieldsSeq(row.keys) {
			if first, last, _ := strings.Cut(key, "."); first == section && (last == "" || last == name) {
				return row.kind
			}
		}
	}
	return gitPlain
}

func isSSH(address string) bool {
	scheme, _, hasScheme := strings.Cut(address, "://")
	return hasScheme && strings.Contains(scheme, "ssh") || !hasScheme && strings.Contains(address, ":")
}

func isSigningSwitch(key string) bool {
	return strings.HasSuffix(key, ".gpgsign") || key == "tag.forcesignannotated"
}

// holdsCredential goes by the name too, since any tool can keep its token among git's settings.
func holdsCredential(s gitconfig.Setting) bool {
	section, subsection, name := gitconfig.SplitKey(s.Key)
	isSwitch := slices.Contains([]string{"", "true", "false"}, s.Value)
	named := slices.ContainsFunc([]string{"token", "password", "passwd", "passphrase", "secret", "apikey", "api-key"},
		func(word string) bool { return strings.HasSuffix(name, word) })
	if named && !isSwitch && section != "alias" {
		return true
	}
	for _, text := range []string{subsection, s.Value} { // a token can take the place of the user's name
		if address, ok := strings.CutPrefix(text, "http"); ok && hasUserInURL(address) {
			return true
		}
	}
	if !worthSearching(s.Key+" = "+s.Value) || s.Key == "user.signingkey" {
		return false
	}
	if section == "alias" {
		name = ""
	}
	return len(credential.InText(subsection))+len(credential.InValue(name, s.Value)) > 0
}
