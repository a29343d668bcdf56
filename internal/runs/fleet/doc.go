// Package fleet keeps the disposable sandboxes that a harness provisions and executes tools in.
//
// An agent has only its own run's sandboxes, under no more than that run's contract. An operator has
// them all. The package assumes that whoever makes a Caller has authenticated it. A sandbox lives in one
// process: when that ends, only the staged changes remain.
package fleet
