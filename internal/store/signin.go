package store

import "time"

// SignIns holds the agents that an identity provider vouches for, by the digest that their runs have as a label.
const SignIns Table[SignIn] = "sign-in"

// A SignIn is what outlasts any one JWT of an agent.
type SignIn struct {
	// Runs has its open runs, by the digest of their actor, tenant and attributes.
	Runs map[string]SignedInRun `json:"runs,omitempty"`
	// Pause is that of a run which ended while it was paused. The next run starts under it.
	Pause *Pause `json:"pause,omitempty"`
	// Barred is the run whose revocation keeps the agent out, until an operator readmits it.
	Barred string `json:"barred,omitempty"`
	// Revoked is when that last happened. A JWT from before then, by its issuer's clock, never opens a run.
	Revoked time.Time `json:"revoked,omitzero"`
}

// A SignedInRun is a run, and the name of a token for it that nobody holds.
type SignedInRun struct {
	Run   string `json:"run"`
	Token string `json:"token"`
}
