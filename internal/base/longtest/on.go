//go:build long

package longtest

// On says that the long tests run.
const On = true
