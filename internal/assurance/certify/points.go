package certify

// Recipes lists the kinds of recipe that have a check, under a contract with these sandbox tools.
func Recipes(sandboxTools []string, staged bool) []string {
	if len(sandboxTools) == 0 {
		return nil
	} else if !staged { // there is nothing to continue
		return []string{"folder", "files", "git", "contract"}
	}
	return []string{"folder", "files", "git", "contract", "continue"}
}

// CanRefuse is false of the one bound of a budget that has no check: a call is always one action.
func CanRefuse(unit, bound string) bool { return unit != "actions" || bound != "per_action" }
