package protected

import "path"

// pureCaches only make a tool faster: it gives the same results without them, and nobody reads them.
var pureCaches = rowsFor(
	row{".mypy_cache .pytest_cache .ruff_cache .pytype .pyre .hypothesis/unicode_data .hypothesis/constants .import_linter_cache", "Python's tools cache here"},
	row{"node_modules/.cache node_modules/.vite node_modules/.vite-temp node_modules/.vitest .parcel-cache .sass-cache", "JavaScript's tools cache here"},
	row{".turbo/cache .turbo/daemon .turbo/cookies .turbo/turbo-*.log node_modules/.pnpm-workspace-state*", "a task runner notes what it has done here"},
	row{".next/cache .angular/cache .nx/cache .nx/workspace-data .jekyll-cache .eslintcache .stylelintcache", "a web framework or linter caches here"},
	row{".phpunit.cache .phpunit.result.cache .php-cs-fixer.cache .rubocop_cache", "a test runner or linter caches here"},
	row{".ccache .ccls-cache .cache/clangd .zig-cache zig-cache", "a compiler caches here"},
)

// IsCache reports whether a path is, or lies in, a cache that is worth nobody's review.
func IsCache(rel string) bool {
	folded := Fold(rel)
	dir, name := path.Split(folded)
	return name == "__pycache__" || path.Base(dir) == "__pycache__" && path.Ext(name) == ".pyc" || pureCaches().covers(folded)
}
