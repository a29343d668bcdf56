// Package fleet keeps the disposable sandboxes that harnesses and programs work in.
//
// A sandbox is a row in the store and a disk. One process at a time has it, by a claim on that row, and runs
// its processes. Any other answers with Elsewhere, which says where to send the request. A sandbox that nobody
// has lies in the bucket, or else in the state folder, and is claimed by the next request.
//
// An agent has only its actor's sandboxes, under no more than its run's contract. An operator has them all.
// The package assumes that whoever makes a Caller has authenticated it.
package fleet
