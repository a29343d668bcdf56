package gitstate

import (
	"strings"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// isRootRef reports whether name is spelled like HEAD or CHERRY_PICK_HEAD.
func isRootRef(name string) bool {
	return name != "" && len(name) <= gitdata.MaxRefName && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_-") == ""
}

// isRefValue reports whether the ref name may hold value.
func isRefValue(f gitdata.Format, name, value string) bool {
	target, symbolic := strings.CutPrefix(value, "ref: ")
	if !symbolic {
		return namesObject(f, value)
	}
	return name != stashRef && (gitdata.IsRefName(target) || target == "HEAD" && name != "HEAD")
}

// looseValue returns what a loose ref's file says, in one spelling. It does not check it.
func looseValue(data []byte) string {
	const space = " \t\r\n"
	value := strings.TrimRight(string(data), space)
	if target, symbolic := strings.CutPrefix(value, "ref:"); symbolic {
		return "ref: " + strings.TrimLeft(target, space)
	}
	return strings.ToLower(value)
}

// resolveRef follows symbolic refs to an id. It returns "" if they lead to none.
func resolveRef(refs map[string]string, name string) string {
	for range 5 { // as deep as git goes
		target, symbolic := strings.CutPrefix(refs[name], "ref: ")
		if !symbolic {
			return target
		}
		name = target
	}
	return ""
}
