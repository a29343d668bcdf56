package proof

// Kinds of event that a person adds to a run while it goes on.
const (
	KindAllow = "allow" // it was allowed one more endpoint
	KindSync  = "sync"  // the user's edits were brought into its stage
)
