// Package disks copies the files of a sandbox, and keeps them in an S3-compatible bucket.
//
// A disk is a folder that a workload has written, so it is walked by descriptor, and must be still while
// its contents are read. Modes, times, holes, hard links, pipes, user attributes and an overlay's
// marks of deletion are kept; owners and sockets are not. What goes to a bucket is sealed with a key that
// the caller holds, so the bucket is trusted only to keep it.
package disks
