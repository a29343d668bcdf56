package credential

import "slices"

// railsLocal returns the sections of Rails's database.yml that are for development or tests and
// name no other machine, which means the local socket. One that any other section merges is not among them.
func (f *file) railsLocal() map[*group]bool {
	remote := map[*group]bool{}
	for _, s := range f.settings {
		if among(s.name, "host hostaddr url service dataserver dsn") {
			remote[s.group] = remote[s.group] || !namesLocalHost(f.text[s.start:s.end])
		}
	}
	local := map[*group]bool{}
	for _, g := range f.mappings {
		if _, own := remote[g]; !own {
			remote[g] = slices.ContainsFunc(g.merges, func(base *group) bool { return base == nil || remote[base] })
		}
		local[g] = !remote[g] && among(g.section, "development test")
	}
	for _, g := range slices.Backward(f.mappings) {
		for _, base := range g.merges {
			local[base] = local[base] && local[g]
		}
	}
	return local
}
