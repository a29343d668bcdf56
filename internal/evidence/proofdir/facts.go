package proofdir

import (
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// The predicate types of a proof.
const (
	RunType    = proof.TypePrefix + "run/v1"
	PeriodType = proof.TypePrefix + "period/v1"
	BundleType = proof.TypePrefix + "bundle/v1"
)

// The files of a proof.
const (
	statementFile  = "statement.dsse.json"
	bundleFile     = "bundle.dsse.json"
	checkpointFile = "checkpoint"
	eventsFile     = "events.jsonl"
	privateFile    = "private.jsonl"
	contractFile   = "contract.yaml"
	commandFile    = "command"
)

func attachmentFile(digest string) string { return "attachments/" + digest[len(proof.DigestPrefix):] }

func runFolder(id string) string { return "runs/" + id }

// Limits on what a reader keeps in memory.
const (
	maxAttachments = 10_000
	maxRuns        = 20_000    // that start in one period
	maxKept        = 16 << 20  // bytes of the events that Facts repeats one by one
	maxContacts    = 1000      // allowed ones, and as many refused
	maxListed      = 1000      // verdicts, stops, unknown outcomes and units of cost
	maxHeld        = 128 << 20 // bytes, roughly, for actions that are open or were asked about
	maxID, maxName = 64, 300
)

// The kinds of run, besides a command's.
const (
	runGranted = "grant"
	runStdio   = "mcp"
	runTarget  = "target"
)

// Facts is what a run's events add up to. The statement holds a copy, and a
// reader works it out again.
type Facts struct {
	Run            string            `json:"run"`
	Kind           string            `json:"kind,omitempty"`
	Actor          string            `json:"actor,omitempty"`
	Tenant         string            `json:"tenant,omitempty"`
	Attrs          map[string]string `json:"attrs,omitempty"`
	Expires        time.Time         `json:"expires,omitzero"` // the lease, as last renewed
	Open           bool              `json:"open,omitempty"`   // it was granted, and had not ended
	Workspace      string            `json:"workspace,omitempty"`
	Started        time.Time         `json:"started"`
	ContractDigest string            `json:"contract_digest"`
	Contracts      []Followed        `json:"contracts,omitempty"`
	Program        string            `json:"program,omitempty"`
	CommandDigest  string            `json:"command_digest,omitempty"`
	Labels         map[string]string `json:"labels,omitempty"`
	BaseCommit     string            `json:"base_commit,omitempty"`
	Continues      string            `json:"continues,omitempty"`
	Parent         string            `json:"parent,omitempty"`
	Children       []string          `json:"children,omitempty"` // the first ones; the log names all
	MoreChildren   int               `json:"more_children,omitempty"`
	Catalog        *Selection        `json:"catalog,omitempty"`
	Protections    []Protection      `json:"protections,omitempty"`
	Allowed        Contacts          `json:"allowed"`
	Refused        Contacts          `json:"refused"`
	Calls          Calls             `json:"calls,omitzero"`
	Approvals      Approvals         `json:"approvals,omitzero"`
	Stops          Stops             `json:"stops,omitzero"`
	Widenings      []Widening        `json:"widenings,omitempty"`
	Published      []Publication     `json:"published,omitempty"`
	Execs          int64             `json:"execs,omitempty"`
	Syncs          int64             `json:"syncs,omitempty"`
	Rewinds        int64             `json:"rewinds,omitempty"`
	ForkedFrom     string            `json:"forked_from,omitempty"`
	Planted        *Planted          `json:"protected,omitempty"`
	Ending         Ending            `json:"ending"`
	Result         *Result           `json:"result,omitempty"`
	Receipts       []Verdict         `json:"receipts,omitempty"`
	Promotions     []Promotion       `json:"promotions,omitempty"`
	Patch          *Patch            `json:"patch,omitempty"`
}

// A Followed is a contract that an event introduced.
type Followed struct {
	Digest string `json:"digest"`
	Text   string `json:"text"` // the digest of an attachment
	// Catalog is set if one chose the contract for a gateway.
	Catalog Selection `json:"catalog,omitzero"`
}

// Stops lists the pauses, resumptions and revocation that covered a run.
type Stops struct {
	List []Stop `json:"list,omitempty"`
	More int64  `json:"more,omitempty"`
}

// A Stop is one of those acts.
type Stop struct {
	Kind   string    `json:"kind"`
	Scope  string    `json:"scope"`
	By     string    `json:"by"`
	Reason string    `json:"reason,omitempty"`
	Time   time.Time `json:"time"`
}

// A Selection says how a catalog chose the contract.
type Selection struct {
	Catalog             string `json:"catalog"`
	Organisation        string `json:"organisation"`
	Version             int64  `json:"version"`
	Class               string `json:"class"`
	ClassContractDigest string `json:"class_contract_digest"`
	UID                 int64  `json:"uid"`
	ExecutableDigest    string `json:"executable_digest"`
	Inference           string `json:"inference,omitempty"`
	Sandbox             bool   `json:"sandbox,omitempty"` // the run is a disposable sandbox that the caller opened
}

// A Protection says how one guard was enforced, or that it was not.
type Protection struct {
	Name      string `json:"name"`
	Mechanism string `json:"mechanism"`
	Status    string `json:"status"`
}

// Contacts counts actions by what they were aimed at, in order of first appearance.
type Contacts struct {
	List []Contact `json:"list,omitempty"`
	More int64     `json:"more,omitempty"` // actions that found the list full
}

// A Contact is a number of like actions.
type Contact struct {
	Type     string `json:"type"`
	Resource string `json:"resource"`
	Code     string `json:"code,omitempty"`
	Count    int64  `json:"count"`
}

// An Ending says how a run ended.
type Ending struct {
	ExitCode *int64   `json:"exit_code,omitempty"`
	Why      string   `json:"why,omitempty"` // for a run that is not a command's
	Revoked  bool     `json:"revoked,omitempty"`
	Limits   []string `json:"limits,omitempty"`
	Failed   bool     `json:"failed,omitempty"` // it did not start
	Failure  string   `json:"failure,omitempty"`
	Crashed  bool     `json:"crashed,omitempty"` // a later command sealed the log
}

func (f *Facts) incomplete() bool {
	e := f.Ending
	return e.Crashed || e.ExitCode == nil && !e.Failed && !f.Open && e.Why == ""
}

// hasOwnContract is false for a granted run, which follows whichever is served.
func (f *Facts) hasOwnContract() bool { return f.Kind == "" || f.ContractDigest != "" }

// A Result is what a run produced.
type Result struct {
	Manifest string            `json:"manifest"`
	Entries  int64             `json:"entries"`
	Refs     map[string]string `json:"refs,omitempty"` // git refs, with the ids that they move to
}

// A Verdict is a receipt as the log has it.
type Verdict struct {
	Verifier string `json:"verifier"`
	Verdict  string `json:"verdict"`
	Nonce    string `json:"nonce"`
	Result   string `json:"result"`
	Receipt  string `json:"receipt"`
	Key      string `json:"key,omitempty"` // unless the host signed it
}

// A Promotion is one attempt to promote a result.
type Promotion struct {
	Action      string            `json:"action"`
	Outcome     string            `json:"outcome"` // "refused", or "unknown" until an outcome event names it
	Code        string            `json:"code,omitempty"`
	Result      string            `json:"result,omitempty"`
	Verifiers   []string          `json:"verifiers,omitempty"`
	Receipts    []string          `json:"receipts,omitempty"`
	Destination string            `json:"destination,omitempty"`
	Refs        map[string]string `json:"refs,omitempty"`
	MidRun      bool              `json:"mid_run,omitempty"`
	Undone      bool              `json:"undone,omitempty"`
}

const (
	outcomeApplied = "applied"
	outcomeRefused = "refused"
	outcomeUnknown = "unknown"
)

// signers names the keys besides the one that signs a statement.
type signers struct {
	EarlierKeys []string `json:"earlier_keys,omitempty"` // the host's retired keys
	BundleKey   string   `json:"bundle_key,omitempty"`
}

type runPredicate struct {
	Facts
	signers
	Incomplete        bool   `json:"incomplete"`
	Unsealed          int64  `json:"unsealed_events,omitempty"`    // stored after the checkpoint, and left out
	ContractConcealed bool   `json:"contract_concealed,omitempty"` // a secret's value was taken out of a text
	CommandSalt       string `json:"command_salt,omitempty"`       // if the command is disclosed
	Reviews           bool   `json:"reviews,omitempty"`            // what reviewers were shown is attached
}

// A Period covers the runs that started at or after Since and before Until.
type Period struct {
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until"`
	Exported time.Time `json:"exported"`
}

// Covers reports whether a run that started at t belongs to the period.
func (p Period) Covers(t time.Time) bool { return !t.Before(p.Since) && t.Before(p.Until) }

type periodPredicate struct {
	Period
	signers
	Runs []string `json:"runs"`
}

type bundlePredicate struct {
	Statement string `json:"statement"`
}
