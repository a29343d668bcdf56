package contractfile

// Bounds on the work that contract files can cause. docs/contract.md lists them.
const (
	maxFileSize = 256 << 10 // bytes of one file, as UTF-8
	maxNesting  = 32        // levels of lists and mappings
	maxKeySize  = 256       // bytes of one key
	maxValues   = 20_000    // values in one file, with aliases expanded
	maxExpanded = 1 << 20   // bytes of those values
	maxExtends  = 8         // files in one chain of extends, below the main one
	maxFiles    = 32        // files in all
	maxEntries  = 10_000    // list and mapping entries in all files
	maxPathSize = 4096      // bytes of a path or glob
	maxCASize   = 4 << 20   // bytes of one file of certificates
	maxBraces   = 8         // {a,b} groups in one glob; each multiplies the cost of a match
)
