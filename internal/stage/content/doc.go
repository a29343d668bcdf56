// Package content stores the contents of files once each, by digest.
//
// Small contents lie end to end in packs, and large ones in files of their own.
// New ones are not synced until Sync is called, so after a reboot they count
// only once they have been checked. Nothing is changed in place, so any number
// of processes may read and add at once. The caller keeps Collect from running
// while another process adds. A damaged small content is mended by adding it again.
package content

import (
	"crypto/sha256"
	"encoding/hex"
)

// A Digest names a content. See fstree.Digest.
type Digest [sha256.Size]byte

func (d Digest) String() string { return hex.EncodeToString(d[:]) }
