// Package changes opens, revises, discards and collects the changes that runs have staged, and
// brings a run's record up to date after a crash.
//
// What drops or moves changes is written to the run's log. It assumes that its caller is the user or an operator, and
// passes no gate: none of this leaves the state folder, but for completing an apply that was allowed before a crash.
package changes
