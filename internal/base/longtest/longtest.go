// Package longtest sets apart the tests that wait or work for seconds. They run with -tags long, as they do in CI.
package longtest

import "testing"

// Mark skips a test unless the long ones run.
func Mark(t testing.TB) {
	t.Helper()
	if !On {
		t.Skip("needs -tags long")
	}
}
