package sandbox

// Hostname is what every sandbox calls itself.
const Hostname = "cordon"

// Ports that the supervisor occupies on the sandbox's loopback.
const (
	DNSPort  = 53
	GatePort = 468
)

// NoticesPath is where the workload reads why its actions were refused.
const NoticesPath = "/.cordon/refusals"

// Displaced ends the new name of what was moved aside for a mount point.
const Displaced = ".displaced"

// OutsideDir names the variable that has a command's Dir as it was given, if a back end has that folder at another path.
const OutsideDir = "CORDON_OUTSIDE_PWD"

// Access says what the workload may do below a mount.
type Access uint8

// The kinds of access.
const (
	ReadOnly Access = iota
	Writable        // writes reach Source
	Layered         // writes go to Layer, and Source stays as it is
)

// A Mount shows one host file or folder inside.
//
// Mounts whose Target is "/" are an image, which takes the place of the empty root. Each is a layer
// in the format of overlayfs with userxattr, above the one before. All are ReadOnly, but the last may be Layered.
// Whatever they have in the way of another mount is moved aside, and no link in them is followed to it.
type Mount struct {
	Source, Target string
	Access         Access
	Layer          string // holds upper/ and work/
	Owned          bool   // the caller's own files: under root, the workload owns them
	Ours           bool   // Source is in Cordon's state, so its owner may be changed
	Private        bool   // whatever blocks a mount point in it may be moved aside
	Sockets        bool   // the host's sockets in it may be reached
	Seal           bool   // cut it off from the host's sockets and pipes even where Landlock could
	Optional       bool   // a convenience: leave it out if it cannot be mounted

	// Omit names entries of a ReadOnly folder, at any depth, that are left out. Other mounts may lie in their places.
	Omit []string

	// Staged marks a Writable mount whose Source is a private copy of the host's Target.
	Staged bool
	// Used is about how many bytes of disk Source takes at the start. If it is zero, Source is measured.
	Used int64
	// GitDir is the absolute common git directory of a Staged mount's repository.
	// Git is kept from giving that repository a worktree outside the Staged mounts.
	GitDir string
	// Parts makes a Layered mount show only these folders and regular files, which are
	// clean relative paths. Each covers a stub, an empty entry of the same type, in the
	// Writable mount that has the same Target and comes earlier. A part is shown for as
	// long as its stub is there, empty, with the modification time that it had at the start.
	Parts []string
}

// A Link is a symbolic link in the sandbox's root.
type Link struct{ Path, Target string }

// A File stands in for a file that a mount shows, for this run alone.
type File struct {
	Path       string
	Data       []byte
	Create     bool // show it even if there is no such file
	Executable bool
	Writable   bool // in place only: a mount point cannot be renamed over
	InImage    bool // with Create: it is written into an image's layer, so that a package manager can replace it
}

// A Mask makes what a glob matches, starting at Base, unreadable or read-only.
type Mask struct {
	Base, Glob string
	Readable   bool
}

// Root describes everything that the workload can see.
type Root struct {
	Mounts []Mount // those of an image come first
	Links  []Link
	Files  []File
	Masks  []Mask

	LateCovers bool // a Cover may follow
}

// A Cover is a read-only file that takes the place of another in mid-run.
type Cover struct {
	Path string
	Data []byte
	Hide bool // make it unreadable instead
}

// HasImage reports whether the root is an image.
func (r Root) HasImage() bool { return len(r.Mounts) > 0 && r.Mounts[0].Target == "/" }
