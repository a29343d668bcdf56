package web

import (
	"fmt"
	"io"
	"net/http"

	"github.com/cordon-run/cordon/examples/forum/board"
)

// upload takes a multipart form of title, body and pdf. The file's own name is never used.
func (s *site) upload(_ http.ResponseWriter, r request) (any, error) {
	done, err := s.admitUpload(r.caller.Account())
	if err != nil {
		return nil, err
	}
	defer done()
	if err := r.ParseMultipartForm(maxUpload); err != nil { // all in memory, so no file is left behind
		return nil, unreadable(err)
	}
	draft := board.Draft{Title: r.PostFormValue("title"), Body: r.PostFormValue("body"), Key: r.Header.Get("Idempotency-Key")}
	if file, _, err := r.FormFile("pdf"); err == nil {
		defer file.Close()
		if draft.PDF, err = io.ReadAll(file); err != nil {
			return nil, err
		}
	} else if isAPI(r.Request) {
		return nil, fmt.Errorf("%w: the form has no file named pdf", board.ErrInvalid)
	}
	return s.board.Add(r.caller, draft)
}

// download sends a released paper as an attachment, so that it is not opened in the forum's origin.
func (s *site) download(w http.ResponseWriter, r request) (any, error) {
	id, err := postID(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	pdf, err := s.board.PDF(r.caller, id)
	if err != nil {
		return nil, err
	}
	w.Header().Set("Content-Type", "application/pdf")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="paper-%d.pdf"`, id))
	_, _ = w.Write(pdf) // it fails only if the client has gone
	return nil, nil
}
