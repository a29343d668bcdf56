package service

import (
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// Reload reads the contract again. If that fails, the earlier one goes on deciding reads, and writes
// are refused until a reload succeeds: the change may have been meant to take one of them away.
func (v *Service) Reload() error {
	p, err := v.read()
	if err == nil {
		err = v.load(p, true)
	}
	if err == nil {
		err = v.LoadTemplates(v.templateFiles)
	}
	if err != nil {
		v.MarkOutdated(err) // before the record, which may fail or take long
	}
	v.noteReload(err)
	return err
}

func (v *Service) noteReload(failure error) {
	inForce, _ := v.Contract()
	e := proof.Event{Kind: proof.KindReload, Resource: v.Service, ContractDigest: inForce.Digest(), Outcome: "loaded"}
	if failure != nil {
		// Only the first line: those after it may show the contract's text.
		cause, _, _ := strings.Cut(v.conceal(failure.Error()), "\n")
		e.Outcome, e.Message = "failed", fmt.Sprintf("writes are refused until a contract loads: %.1000s", cause)
	}
	if err := v.State.Store.Atomically(func(tx *store.Tx) error { return tx.Note(e) }); err != nil {
		v.State.Notify("the reload could not be put in the site log: " + err.Error())
	}
}

// conceal takes out the secrets of every contract that the service has loaded.
func (v *Service) conceal(text string) string {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, secrets := range v.secrets {
		text = secrets.Conceal(text)
	}
	return text
}
