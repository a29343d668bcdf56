package statedir

import (
	"context"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/base/wait"
)

// Retain removes what is older than age, now and then daily, until stop returns.
func (s *Dir) Retain(age time.Duration) (stop func()) {
	return InBackground(func(ctx context.Context) {
		for {
			rest := 24 * time.Hour
			if done, err := s.Store.Prune(ctx, age, "cordon"); err != nil && ctx.Err() == nil {
				rest = 10 * time.Minute
				s.Notify("retention failed, and is tried again: " + err.Error())
			} else if done.Runs+done.Uploads > 0 {
				s.Notify(fmt.Sprintf("retention removed old records: runs %d, uploads %d", done.Runs, done.Uploads))
			}
			if !wait.For(ctx, rest) {
				return
			}
		}
	})
}
