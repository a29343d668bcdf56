// Package promote verifies a run's result and moves it out of its stage: into the workspace, to
// promote.to, or into a patch. It also takes an apply back.
//
// Nothing is applied unless every verifier accepted those very bytes and the gate allowed it. It assumes that the
// caller has authenticated whoever asks. A verifier that is already running is not frozen by a pause.
package promote

// A Merge joins the user's work with commits that an apply could only put on a branch of their own.
type Merge struct {
	Repo    string `json:"repo"`
	Branch  string `json:"branch"`
	Why     string `json:"why"`
	First   string `json:"first,omitempty"` // what the user must do before Command
	Command string `json:"command"`
}
