// Package resign has the user's own git sign the commits and tags that a run's applies brought.
//
// It makes each again with the same content, people and times, and then moves all their refs in
// one transaction. It reads and writes neither the index nor the files, and runs no hook.
package resign
