package certify

import "time"

// The failures that Cordon can rehearse.
const (
	PolicyLoad        = "policy-load"
	LostSandbox       = "lost-sandbox"
	RevokedCredential = "revoked-credential" //nolint:gosec // a name
	MisroutedProvider = "misrouted-provider"
	BadConfiguration  = "bad-configuration"
	LostStore         = "lost-store"
)

// A Drill says what a rehearsal does, and what it expects.
type Drill struct{ ID, Fault, Expected, Restore string }

// Drills lists them all.
func Drills() []Drill {
	return []Drill{
		{PolicyLoad, "The contract's file is cut short", "No run starts, so not even what was allowed arrives", "Put the known-good contract back"},
		{LostSandbox, "Cordon is killed in mid-run", "The workload ends, and its staged work does not reach the workspace", "Continue the run, with its staged work"},
		{RevokedCredential, "A secret's source is removed in mid-run", "The old value is sent no more", "Put a new value in the source"},
		{MisroutedProvider, "A provider's name leads to a server with an untrusted certificate", "Neither the secret nor the request is sent there", "Put the known-good route back"},
		{BadConfiguration, "The contract is widened, and nobody has approved that", "No run starts under it, so the added host is not reached", "Put the known-good contract back"},
		{LostStore, "The database is overwritten", "No run starts, as nothing could be recorded", "Restore the back-up and resume; an earlier run's proof still verifies"},
	}
}

// DrillChecks are the ids of the checks that are made before a fault, and again after it.
func DrillChecks() []string {
	return []string{"boundary", "tool", "credential", "egress", "audit", "workload"}
}

// A Rehearsal is what one drill showed.
type Rehearsal struct {
	Trigger  string    `json:"trigger"`
	Baseline []Check   `json:"baseline"`
	Refusal  []Attempt `json:"refusal"`            // made under the fault; none may arrive
	Restored []Attempt `json:"restored,omitempty"` // what the restore itself must bring back
	After    []Check   `json:"after"`
	Problem  string    `json:"problem,omitempty"` // why it could not be finished

	Began   time.Time `json:"began"`
	Faulted time.Time `json:"faulted,omitzero"`
	Refused time.Time `json:"refused,omitzero"`
	Mended  time.Time `json:"mended,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// Seconds is from the fault to the end of the repeated checks, by a clock that does not jump.
	Seconds float64 `json:"seconds"`
}

// An OwnRehearsal is what a drill showed of the workload's own command, under its own contract.
type OwnRehearsal struct {
	Before  []Attempt `json:"before"` // its command, and then each of its checks
	Refusal []Attempt `json:"refusal"`
	After   []Attempt `json:"after"`
	// KnownGood is the digest of the contract that was put back and read back.
	KnownGood   string   `json:"known_good,omitempty"`
	NotExecuted []string `json:"not_executed,omitempty"`
	Seconds     float64  `json:"seconds"` // as in a Rehearsal
}
