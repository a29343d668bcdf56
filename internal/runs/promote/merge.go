package promote

// A Merge joins the user's work with commits that an apply could only put on a branch of their own.
type Merge struct {
	Repo    string `json:"repo"`
	Branch  string `json:"branch"`
	Why     string `json:"why"`
	First   string `json:"first,omitempty"` // what the user must do before Command
	Command string `json:"command"`
}
