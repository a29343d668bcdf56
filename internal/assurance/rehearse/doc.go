// Package rehearse puts a workload's own command through a failure, and restores it.
//
// The command runs under its own contract, with its real hosts and secrets, from a scratch state folder. Nothing
// that it stages is applied. That folder has no reviewers and no spending, so every question is denied and no write
// goes to production.
package rehearse
