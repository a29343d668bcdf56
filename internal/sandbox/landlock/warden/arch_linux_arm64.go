package warden

// arm64 has these calls only in a newer form. They get numbers that the first filter has refused already.
const (
	sysOpen = 2000 + iota
	sysCreat
	sysMknod
	sysLink
	sysUnlink
	sysChmod
	sysChown
	sysLchown
	sysUtime
	sysUtimes
	sysFutimesat
	sysInotifyInit
)
