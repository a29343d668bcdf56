// Package difftest checks staging against real git. It has only tests.
//
// Each seed draws a sequence of file and git operations by a user and by a run,
// with syncs, rewinds, kills, applies and undos among them. Every line and every
// commit is unique, so the checks can follow each one without knowing how staging
// works: Cordon may take from one side only what the other side took from itself.
//
// A failure prints its sequence as a script. To run other seeds than the first few:
//
//	go test ./internal/stage/difftest -run Sequences -timeout 0 -first 1 -seeds 10000
//
// CORDON_TEST_NEW_GIT names a second git, recent enough for reftable, which gets the even seeds.
//
// The repository is small and the run works in its folder with no sandbox, so
// overlays, submodules, linked worktrees and held files are left to other tests.
package difftest
