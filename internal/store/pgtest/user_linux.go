package pgtest

import (
	"errors"
	"os"
	"syscall"
)

// serverID is who the server is when root starts it, as it refuses to be root.
const serverID = 54329

func unprivileged() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		attributes.Credential = &syscall.Credential{Uid: serverID, Gid: serverID}
	}
	return attributes
}

func handOver(paths ...string) (err error) {
	for _, path := range paths {
		if os.Geteuid() == 0 {
			err = errors.Join(err, os.Chown(path, serverID, serverID))
		}
	}
	return err
}
