package console

import (
	"net/http"
	"testing"

	"github.com/cordon-run/cordon/internal/store"
)

func TestAReportIsListedAsText(t *testing.T) {
	r := newRig(t, Options{})
	upload := store.Upload{ID: uploadID, Host: hostName, Tenant: "acme", Archive: must(r.store.Attach([]byte("an envelope"))), Claims: []string{"files: hidden"},
		Report: &store.UploadedReport{Kind: "adapter", Subject: "<b>till", Unmet: []string{"FAIL network: <b>it got through"}}}
	r.ok(r.store.Atomically(func(tx *store.Tx) error { return store.Uploads.Put(tx, upload.ID, upload) }))
	b := r.signIn("")
	b.get("/console/evidence").is(http.StatusOK, "Conformance of the", "adapter", "not passed").lacks("<b>till", "site log")
	b.get("/console/evidence/"+uploadID).is(http.StatusOK, "it got through", "files: hidden", "cordon certify verify report-"+uploadID+".json").lacks("<b>it", "proof verify")
	b.get("/console/evidence/"+uploadID+"/download").is(http.StatusOK, "an envelope")
}
