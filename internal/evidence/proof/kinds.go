package proof

// Every kind of event, as the log spells it. docs/log.md lists the detail of each, and
// publicPartOf says how much of that is public. A reader passes over a kind that it does not know.
const (
	// A run's life.
	KindStart       = "start"       // it was opened
	KindCatalog     = "catalog"     // a catalog selected its contract
	KindProtections = "protections" // what was in force when the workload started
	KindContract    = "contract"    // another contract decides its actions from here on
	KindChild       = "child"       // a run was opened with a part of its authority
	KindPublish     = "publish"     // a port of its sandbox was offered on the host
	KindFilter      = "filter"      // its harness narrowed the contract's network
	KindCommands    = "commands"    // programs were seen to be executed
	KindLimit       = "limit"       // the workload ran into a limit
	KindFailure     = "failure"     // it did not start
	KindEnd         = "end"         // its authority has ended
	KindRecovery    = "recovery"    // a later command settled what a crash left

	// The gate.
	KindAction   = "action"   // it decided
	KindOutcome  = "outcome"  // what came of an allowed action
	KindApproval = "approval" // a reviewer's signed verdict
	KindAppeal   = "appeal"   // a denial was put to another reviewer
	KindSpend    = "spend"    // tokens were set aside for a request to a model, or that was corrected
	KindRetry    = "retry"    // a call repeated an action, and was given its result
	KindLookup   = "lookup"   // a name that no rule covers was looked up
	KindRepeated = "repeated" // refusals that were counted, and have no events of their own

	// A run's changes.
	KindResult     = "result"     // what a staged run produced
	KindProtected  = "protected"  // the protected files that a run which wrote directly made or changed
	KindSync       = "sync"       // the user's edits were brought into the stage
	KindCheckpoint = "checkpoint" // the files and git state were kept as they stood
	KindRewind     = "rewind"     // a person took some or all of the changes back
	KindFork       = "fork"       // the run began with the changes of another
	KindContinue   = "continue"   // another run took them over
	KindDiscard    = "discard"    // they were dropped
	KindChallenge  = "challenge"  // a verifier was given a nonce
	KindReceipt    = "receipt"    // a verifier's verdict
	KindPatch      = "patch"      // what "run --out" handed over

	// An operator's acts, in the site's log. Those on one run are in its log too.
	KindAllow    = "allow" // a live run was allowed one more endpoint
	KindExec     = "exec"  // a command was started inside a live run
	KindPause    = "pause"
	KindResume   = "resume"
	KindRevoke   = "revoke"
	KindRenew    = "renew"
	KindTenant   = "tenant"
	KindReviewer = "reviewer"
	KindToken    = "token"
	KindSettle   = "settle"
	KindUndo     = "undo"
	KindPin      = "pin"

	// The site's log alone.
	KindSeal   = "seal"   // a run's checkpoint
	KindTrust  = "trust"  // a contract was trusted
	KindRotate = "rotate" // the host key was replaced
	KindHost   = "host"   // a change to a registered host
	KindUpload = "upload" // a pushed proof, or a host that contradicted itself
	KindReload = "reload" // an attempt to load the served contract again
	KindPrune  = "prune"  // runs and uploads were removed for their age
	KindDrill  = "drill"  // a plan of drills was approved, in the first format of packets
	KindPacket = "packet" // a receipt was added to a packet
)

// A RepeatedDetail is the detail of a KindRepeated.
type RepeatedDetail struct{ Count int64 }
