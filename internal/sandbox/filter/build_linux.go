package filter

import "golang.org/x/net/bpf"

// The pieces from which a back end builds a further filter, to load after Program.

// Number loads the call's number.
func Number() bpf.Instruction { return bpf.LoadAbsolute{Off: callOffset, Size: 4} }

// Argument loads the low half of an argument.
func Argument(index uint32) bpf.Instruction { return argument(index) }

// ArgumentHigh loads the high half, which counts only in a pointer.
func ArgumentHigh(index uint32) bpf.Instruction {
	return bpf.LoadAbsolute{Off: argsOffset + 8*index + 4, Size: 4}
}

// AnyOf runs body, which must return, if the loaded value is one of values.
func AnyOf(values []uint32, body ...bpf.Instruction) []bpf.Instruction { return anyOf(values, body...) }
