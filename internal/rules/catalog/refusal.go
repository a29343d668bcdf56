package catalog

import "fmt"

// A Code names a reason for a refusal. Scripts may depend on it.
type Code string

// The reasons for which a catalog refuses.
const (
	Damaged        Code = "CATALOG_DAMAGED"
	Missing        Code = "CATALOG_MISSING"
	Expired        Code = "CATALOG_EXPIRED"
	Older          Code = "CATALOG_OLDER"
	Untrusted      Code = "CATALOG_UNTRUSTED"
	UnknownCaller  Code = "UNKNOWN_CALLER"
	UnknownClass   Code = "UNKNOWN_CLASS"
	Unapproved     Code = "CLASS_NOT_APPROVED"
	Ambiguous      Code = "CLASS_AMBIGUOUS"
	Mismatch       Code = "CLASS_MISMATCH"
	LowConfidence  Code = "LOW_CONFIDENCE"
	AnalyzerFailed Code = "ANALYZER_FAILED"
	Widened        Code = "CONTRACT_WIDENED"
	ClaimMissing   Code = "CLAIM_MISSING"
)

// A Refusal is a decision against a run or an installation.
type Refusal struct {
	Code Code
	Msg  string
}

func (r *Refusal) Error() string { return r.Msg + " (" + string(r.Code) + ")" }

// Hint says what would allow it.
func (r *Refusal) Hint() string {
	switch r.Code {
	case Damaged:
		return "see what is wrong with: cordon catalog status"
	case Missing:
		return "install it again, or go on without one after: cordon catalog uninstall (as root with --machine, if it was the machine's)"
	case Expired, Older:
		return "get a newer catalog from the organisation; only cordon catalog rollback goes back"
	case Untrusted:
		return "get the catalog and the key from the organisation; the first install pins the key, and only a rotation or an uninstall changes it"
	case Ambiguous:
		return "--class chooses only for a caller that has no analyzer"
	case Mismatch:
		return "run it under the same class"
	case ClaimMissing:
		return "see what it lacks with cordon packet check; then cordon packet export -o DIR, and cordon packet install DIR"
	case Widened:
		return "under a catalog, a contract file and --allow can only narrow; remove what is listed"
	}
	return "only the organisation can allow it, with a new version of the catalog"
}

func refuse(code Code, format string, args ...any) error {
	return &Refusal{code, fmt.Sprintf(format, args...)}
}

func (c *Catalog) unknown(class string) error {
	return refuse(UnknownClass, "the catalog has no class %.100q", class)
}
