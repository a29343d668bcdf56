package stage

// Synced says what Sync did about the files that both sides had changed.
type Synced struct {
	Merged    []string
	Conflicts []Conflict
	Notes     []string
}

// Sync brings the host's edits into the stage.
func (s *Stage) Sync() (*Synced, error) { return &Synced{}, s.Capture() }
