// Package admission chooses the contract of a run: a file that the user has trusted, or a class of
// the installed catalog.
//
// Under a catalog, a user's own contract and flags can only narrow the class. It decides before there is a run, and so
// a gate, and records its refusals in the site's log. It assumes that no sandbox can write the state folder.
package admission
