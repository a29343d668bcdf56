package console

import "github.com/cordon-run/cordon/internal/store"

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
	v.beginDownload(v.upload.ID)
	_, _ = v.w.Write(archive) // a reader that has left needs no answer
	return nil
}
