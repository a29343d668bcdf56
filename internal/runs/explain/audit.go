package explain

// An Exposure is a place where a workload would find a held secret.
type Exposure struct {
	Secret   string `json:"secret"`
	Path     string `json:"path,omitempty"` // from the workspace
	Variable string `json:"variable,omitempty"`
	Fix      string `json:"fix"`
}

// An Audit is what resolving a contract's secrets showed.
type Audit struct {
	Exposures []Exposure
	Warnings  []string
	// Unresolved says which secrets have no value. A run would not start.
	Unresolved error
	// Conceal takes the values out of a text.
	Conceal func(string) string
}
