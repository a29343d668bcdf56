package ops

import (
	"path"
	"slices"
)

// loginScript does what a login shell does, except that /etc/profile can only add to PATH. Debian's would replace it.
const loginScript = `unset CORDON_LOGIN PROMPT_COMMAND
cordon_path=$PATH
[ -r /etc/profile ] && command . /etc/profile
cordon_rest=$PATH:
while [ -n "$cordon_rest" ]; do
	cordon_dir=${cordon_rest%%:*} cordon_rest=${cordon_rest#*:}
	case ":$cordon_path:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/games:/usr/games::" in
	*":$cordon_dir:"*) ;;
	*) cordon_path=$cordon_path:$cordon_dir ;;
	esac
done
PATH=$cordon_path
unset cordon_path cordon_rest cordon_dir
if [ -n "$BASH_VERSION" ] && [ -r ~/.bash_profile ]; then . ~/.bash_profile
elif [ -n "$BASH_VERSION" ] && [ -r ~/.bash_login ]; then . ~/.bash_login
elif [ -r ~/.profile ]; then command . ~/.profile
fi
:`

const runLogin = `eval "$CORDON_LOGIN"`

// loginCommand recognises bash as a login shell. It returns the command and its arguments, or none if the shell is interactive.
func loginCommand(argv []string) (rest []string, ok bool) {
	switch {
	case len(argv) < 3 || path.Base(argv[0]) != "bash":
	case slices.Equal(argv[1:], []string{"-i", "-l"}):
		return nil, true
	case argv[1] == "-lc":
		return argv[2:], true
	case len(argv) > 3 && argv[1] == "-l" && argv[2] == "-c":
		return argv[3:], true
	}
	return nil, false
}

// An attempt is one way to start a process.
type attempt struct {
	argv []string
	env  map[string]string
}

// attempts lists the ways to start argv, best first: sh stands in for a bash that is missing or may not run.
func attempts(argv []string) []attempt {
	const sh = "/bin/sh"
	rest, isLogin := loginCommand(argv)
	env := map[string]string{"CORDON_LOGIN": loginScript}
	switch {
	case isLogin && rest == nil:
		return []attempt{
			{[]string{argv[0], "--noprofile", "-i", "-l"}, map[string]string{"CORDON_LOGIN": loginScript, "PROMPT_COMMAND": runLogin}},
			{[]string{sh, "-c", runLogin + "; exec " + sh + " -i"}, env},
		}
	case isLogin:
		command := append([]string{"-c", runLogin + "; " + rest[0]}, rest[1:]...)
		return []attempt{{append([]string{argv[0], "--noprofile", "-l"}, command...), env}, {append([]string{sh}, command...), env}}
	case argv[0] == "/bin/bash":
		return []attempt{{argv: argv}, {argv: append([]string{sh}, argv[1:]...)}}
	}
	return []attempt{{argv: argv}}
}
