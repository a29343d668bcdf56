// Package promote verifies a run's result and moves it out of its stage: into the workspace, to
// promote.to, or into a patch. It also takes an apply back.
//
// Nothing is applied unless every verifier accepted those very bytes and the gate allowed it. It assumes that the
// caller has authenticated whoever asks. A verifier that is already running is not frozen by a pause.
package promote
