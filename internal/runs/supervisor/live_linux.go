package supervisor

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// serveAfter spares a run that is over at once the work of being attended.
const serveAfter = 10 * time.Millisecond

// An liveServices serves a run while its workload lives.
type liveServices struct {
	end       context.CancelFunc
	work      sync.WaitGroup
	StageLock sync.Mutex // held while the stage is in use
}

// StartLiveServices takes orders and checkpoints, until leave.
func (x *Run) StartLiveServices() {
	ctx, end := context.WithCancel(context.Background())
	a := &liveServices{end: end}
	x.Live = a
	a.work.Go(func() {
		if !sleep(ctx, serveAfter) {
			return
		}
		a.work.Go(func() { x.listen(ctx) })
		if len(x.watched) > 0 {
			a.work.Go(func() { x.keepCovered(ctx) })
		}
		if x.Contract.Files.Workspace == contract.Staged && x.Staged != nil {
			x.takeCheckpoints(ctx)
		}
	})
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// stopLiveServices returns once the stage is the session's alone again.
func (x *Run) stopLiveServices() {
	if a := x.Live; a != nil {
		a.end()
		a.work.Wait()
	}
}

// noteProtected reports what a live workload planted, since no apply will hold it.
func (x *Run) noteProtected(result *Result) (err error) {
	const most = 1000
	if result.Protected, err = x.watch.Changes(); err != nil {
		return fmt.Errorf("look for protected files that the run made: %w", err)
	}
	var paths []string
	for _, change := range result.Protected[:min(len(result.Protected), most)] {
		paths = append(paths, fmt.Sprintf("%.500s", change.Path))
	}
	return x.log.Append(proof.Event{Kind: proof.KindProtected, Detail: map[string]any{"count": len(result.Protected), "paths": paths}})
}
