package console

import (
	"fmt"
	"net/http"

	"github.com/cordon-run/cordon/internal/store"
)

func (v *visit) listUploads() error {
	all, err := v.store.Uploads(store.UploadFilter{Tenants: v.person.Tenants, Before: storable(v.query("before")), Limit: pageRows + 1})
	if err != nil {
		return err
	}
	var page struct {
		Uploads []store.Upload
		Older   string
	}
	page.Uploads, page.Older = paged(v, all, func(u store.Upload) string { return u.ID })
	return v.show("evidence", "Evidence", "evidence", page)
}

func (v *visit) showUpload() error { return v.show("upload", "Evidence", "evidence", v.upload) }

func (v *visit) downloadUpload() error {
	archive, err := v.store.Attachment(v.upload.Archive)
	if err != nil {
		return err
	}
	if v.upload.Report == nil {
		v.beginDownload(v.upload.ID)
	} else {
		v.w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="report-%s.json"`, v.upload.ID))
		v.begin(http.StatusOK, "application/json")
	}
	_, _ = v.w.Write(archive) // a reader that has left needs no answer
	return nil
}
