package actioncmd

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/store"
)

// A Retention is the value of --retain. Zero keeps everything.
type Retention time.Duration

const RetainUsage = "remove ended runs and pushed proofs, with their logs, once they are older than `AGE`, such as 90d (default: keep all)"

func (r *Retention) Set(text string) error {
	age, err := time.ParseDuration(text)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		age = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || age < store.MinRetention {
		return errors.New("give an age from 1d to 65535d, such as 90d or 36h")
	}
	*r = Retention(age)
	return nil
}

func (r *Retention) String() string {
	if *r == 0 {
		return ""
	}
	return time.Duration(*r).String()
}

func (*Retention) Type() string { return "age" }
