// Package format1 reads the stages that Cordon wrote before it had snapshots, and
// settles the applies that it left unfinished, so that they can be converted.
//
// Such a stage has a tree for the workspace and one for a git directory outside it.
// A tree is an overlay's upper layer or a whole copy. A manifest lists what differs from the host.
// The records are in gob, so the names of the fields here must stay as they are.
//
// It assumes that the caller has locked the stage. Only Journal.Settle and the
// Remove functions write anything.
package format1
