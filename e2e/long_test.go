//go:build linux && long

package e2e

const withLong = true
