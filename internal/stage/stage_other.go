//go:build !linux

package stage

type planner struct{}
