// Package supervisor takes every sandbox through one sequence: prepare, start, wait, tear down.
//
// Whatever step fails, the workload's processes have ended before its gate closes, all that the
// run held is released, and a run that is on record has a sealed log. It trusts the back end to
// confine, and the caller to have chosen the contract. If it is killed, the next command tidies up.
package supervisor
