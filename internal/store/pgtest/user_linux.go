package pgtest

import (
	"errors"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// nobody is who the server is when its starter will not do: it refuses root, and a user with no name.
const nobody = 65534

func unprivileged() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if uid := os.Geteuid(); uid == 0 {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	} else if _, err := user.LookupId(strconv.Itoa(uid)); err != nil {
		attributes.Cloneflags = syscall.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: uid, Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: nobody, HostID: os.Getegid(), Size: 1}}
	}
	return attributes
}

func handOver(paths ...string) (err error) {
	for _, path := range paths {
		if os.Geteuid() == 0 {
			err = errors.Join(err, os.Chown(path, nobody, nobody))
		}
	}
	return err
}
