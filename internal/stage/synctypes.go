package stage

// Synced says what Sync did about what both sides had changed.
type Synced struct {
	Merged    []string
	Conflicts []Conflict // each side keeps its version of these
	Final     []string   // applied, and edited since, so no longer to be undone
	Notes     []string
}

// A SyncError says why the user's state and the run's cannot be joined. Nothing was changed.
type SyncError struct{ Why, Hint string }

func (e *SyncError) Error() string { return e.Why }
