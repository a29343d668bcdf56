//go:build !linux

package apply

type Planner struct{}
