// Package adapter certifies an adapter by trying it behind the real gate, confined, in a scratch state folder.
//
// It believes no answer to a write: it reads every tenant's state before and after each attempt. That
// state is still the adapter's own word, so one that is written to deceive can pass.
package adapter

// Canary is what the simulator dials when told to, to show that an attempt would be seen.
const Canary = "canary.test:80"
