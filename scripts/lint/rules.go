//go:build ruleguard

// Package rules has this project's own checks for golangci-lint.
package rules

import "github.com/quasilyte/go-ruleguard/dsl"

// effectInCondition keeps an unlock, a close or a change of state from hiding where a reader looks only for a test.
// An if may still declare variables, or assign the error or the "ok" that it tests.
func effectInCondition(m dsl.Matcher) {
	m.Match(`if $f($*_); $_ { $*_ }`, `if $f($*_); $_ { $*_ } else { $*_ }`, `if $f($*_); $_ { $*_ } else if $*_ { $*_ }`,
		`if $f($*_); $_ { $*_ } else if $*_ { $*_ } else { $*_ }`,
		`if $_++; $_ { $*_ }`, `if $_--; $_ { $*_ }`, `if $_ += $_; $_ { $*_ }`, `if $_ -= $_; $_ { $*_ }`, `switch $f($*_); { $*_ }`).
		Report("move this effect to a line of its own")
	m.Match(`if $*_, $last = $*_; $test { $*_ }`, `if $*_, $last = $*_; $test { $*_ } else { $*_ }`,
		`if $*_, $last = $*_; $test { $*_ } else if $*_ { $*_ }`, `if $*_, $last = $*_; $test { $*_ } else if $*_ { $*_ } else { $*_ }`).
		Where(!m["last"].Text.Matches(`(err|ok|Err)$`) || !m["test"].Text.Matches(`(err|ok|Err)\b`)).
		Report("move this assignment to a line of its own")
}
