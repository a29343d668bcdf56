// Package wait sleeps for as long as a context allows.
package wait

import (
	"context"
	"time"
)

// For sleeps for d. It returns false as soon as ctx has ended.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
