//go:build !linux

package server

func usage() []*family { return nil }
