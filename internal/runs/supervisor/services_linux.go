package supervisor

import (
	"context"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/reach"
)

// serveAfter spares a run that is over at once the work of starting its services.
const serveAfter = 10 * time.Millisecond

// startServices serves control requests, covers new files and takes checkpoints, until stopServices.
func (x *Run) startServices() {
	ctx, end := context.WithCancel(context.Background())
	x.endServices = end
	x.services.Go(func() {
		if !wait.For(ctx, serveAfter) {
			return
		}
		x.services.Go(func() { x.listen(ctx) })
		if len(x.watched) > 0 {
			x.services.Go(func() { x.keepCovered(ctx) })
		}
		if x.Contract.Files.Workspace == contract.Staged && x.staged != nil {
			x.takeCheckpoints(ctx)
		}
	})
}

// stopServices returns once nothing else uses the stage.
func (x *Run) stopServices() {
	if x.endServices != nil {
		x.endServices()
		x.services.Wait()
	}
}

// IsCurrent reports whether a run that has stood idle shows the workspace as a new one would.
func (x *Run) IsCurrent() bool {
	x.staging.Lock()
	defer x.staging.Unlock()
	return x.staged == nil || x.staged.IsCurrent(reach.StageOptions(x.Contract, x.Place))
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
