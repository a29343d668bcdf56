// Package snapshot gives a run a view of a workspace that does not move.
//
// A Snapshot lists the workspace at one moment, with its contents in a store.
// A View is a private copy that is brought to any such list, and read back. Both
// are kept between runs and compared by stat data, so only what changed is read
// or written.
//
// A file with credentials is listed and stored with stand-ins in their place.
//
// Large ignored folders and large untracked files are not copied. These "parts"
// show through an overlay, so a run may see the user's later edits to them.
// Git's objects, where they are many, are a part too, and are held fixed by hard links.
package snapshot
