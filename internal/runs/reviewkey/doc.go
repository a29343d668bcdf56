// Package reviewkey hands a reviewer's signed verdict to the gate, and tells it whether the
// agent could have read the key that signed.
//
// It is the only caller of gate.Answer. It knows only of key files on this host.
package reviewkey
