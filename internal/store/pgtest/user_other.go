//go:build !linux

package pgtest

import "syscall"

func unprivileged() *syscall.SysProcAttr { return nil }

func handOver(...string) error { return nil }
