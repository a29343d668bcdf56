package condition

import (
	"errors"
	"fmt"
)

// The limits on one piece of work: compiling or evaluating a condition, or
// reading or applying a schema. docs/conditions.md states them.
const (
	maxSteps  = 20_000_000 // a step is some tens of nanoseconds of work
	maxMemory = 64 << 20   // bytes that the work builds, beyond its input
	maxResult = 16 << 20   // bytes of an expression's value, as JSON
	maxSize   = 16 << 10   // characters of an expression
	maxSchema = 1 << 20    // bytes of a schema
)

// How many bytes one step covers.
const (
	copiedPerStep  = 128 // by a copy, a comparison or a hash
	decodedPerStep = 8   // by code that looks at each character
)

// Work that passes either light limit must hold a place in heavy. So the
// process as a whole is bounded, and small work never waits.
const (
	lightSteps  = 100_000
	lightMemory = 1 << 20
)

var heavy = make(chan struct{}, 4)

// ErrLimit is wrapped by the error of any work that was stopped at a limit.
var ErrLimit = errors.New("the limit")

var (
	errSteps  = fmt.Errorf("it takes too many steps (%w is %d million)", ErrLimit, maxSteps/1_000_000)
	errMemory = fmt.Errorf("it needs too much memory (%w is %d MiB)", ErrLimit, maxMemory>>20)
	errResult = fmt.Errorf("its result is too large (%w is %d MiB)", ErrLimit, maxResult>>20)
	errSchema = fmt.Errorf("it is too large (%w is %d MiB)", ErrLimit, maxSchema>>20)
)

// A meter counts what one piece of work costs. Each operation pays before it
// runs, at a price that depends on the values alone and never on a clock.
//
// A payment that passes a limit does not return: it panics, and metered
// recovers. An error value would not do, because CEL's || and exists, and a
// schema's not and anyOf, carry on after one.
type meter struct {
	steps, memory int64
	isHeavy       bool  // it holds a place in heavy
	err           error // the limit that was passed
}

// metered runs work with a new meter. It must not be called from within work,
// which may hold the last place in heavy.
func metered(work func(*meter) error) (err error) {
	m := new(meter)
	defer func() {
		if m.isHeavy {
			<-heavy
		}
		if m.err != nil {
			_ = recover() // unless CEL has done so already
			err = m.err
		}
	}()
	return work(m)
}

func (m *meter) stop(err error) {
	m.err = err
	panic(err)
}

// spend pays for steps of work.
func (m *meter) spend(steps int64) {
	m.steps += steps
	if m.steps > maxSteps {
		m.stop(errSteps)
	} else if m.steps > lightSteps {
		m.becomeHeavy()
	}
}

// keep pays for memory that may stay in use until the work ends.
func (m *meter) keep(bytes int64) {
	m.borrow(bytes)
	m.memory += bytes
}

// borrow pays for memory that is free again once the operation has ended.
func (m *meter) borrow(bytes int64) {
	m.reach(bytes)
	m.spend(bytes / copiedPerStep)
}

// reach checks that there is room for bytes more than have been kept.
func (m *meter) reach(bytes int64) {
	if m.memory+bytes > maxMemory {
		m.stop(errMemory)
	} else if m.memory+bytes > lightMemory {
		m.becomeHeavy()
	}
}

func (m *meter) becomeHeavy() {
	if !m.isHeavy {
		heavy <- struct{}{}
		m.isHeavy = true
	}
}

// count and length are len in the type of prices, whose products pass 32 bits.
func count[T any](items []T) int64 { return int64(len(items)) }
func length(s string) int64        { return int64(len(s)) }
