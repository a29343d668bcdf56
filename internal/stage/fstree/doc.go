// Package fstree reads and writes a folder tree by descriptor.
//
// It never follows a symbolic link below the root, has no limit on the length
// of a path, and gets through folders and files that their owner has locked
// by widening the mode for as long as it is inside. It assumes that a Root is
// used by one goroutine. A process killed at that moment leaves the owner's
// own permission bits widened.
package fstree
