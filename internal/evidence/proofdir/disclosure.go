package proofdir

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"path"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A disclosureWriter writes the private text of a log's events, one a line. It makes no file until there is some.
type disclosureWriter struct {
	to   *folder
	file io.WriteCloser
	out  *bufio.Writer
	sum  hash.Hash
}

func (w *disclosureWriter) add(raw, text []byte) error {
	e, err := proof.ParseEvent(raw)
	if err == nil {
		err = e.Join(text)
	}
	if err != nil || len(text) == 0 {
		return err
	}
	if w.file == nil {
		file, err := w.to.Create(path.Join(w.to.dir, privateFile))
		if err != nil {
			return err
		}
		w.file, w.sum = file, sha256.New()
		w.out = bufio.NewWriterSize(io.MultiWriter(file, w.sum), 256<<10)
	}
	_, _ = w.out.Write(text) // an error stays, for the next write to return
	return w.out.WriteByte('\n')
}

func (w *disclosureWriter) close() error {
	if w.file == nil {
		return nil
	}
	err := errors.Join(w.out.Flush(), w.file.Close())
	w.to.subjects = append(w.to.subjects, proof.Subject{Name: privateFile, Digest: proof.HashDigest(w.sum)})
	return err
}

// disclosed is what a reader keeps of a proof's private text.
type disclosed struct {
	failure string
	reasons map[string][]string // by the receipt's digest
	size    int
}

func (d *disclosed) note(e proof.Event, size int) {
	if d.size > maxKept {
		return
	}
	switch receipt, _ := e.Detail["receipt"].(string); e.Kind {
	case proof.KindFailure:
		d.failure = e.Message
	case proof.KindReceipt:
		d.reasons[receipt], d.size = proof.ReasonsIn(e.Detail), d.size+size
	}
}

// privateText checks that a disclosed proof has exactly the text that its events bind. The events have been verified.
func (r *reading) privateText(v *proof.Verifier) error {
	file, err := r.open(privateFile)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	lines := bufio.NewScanner(io.TeeReader(file, sum))
	lines.Buffer(make([]byte, 64<<10), proof.MaxEventSize+1)
	lines.Split(splitLines)
	r.disclosed.reasons = map[string][]string{}
	var fault error
	err = r.events(v, nil, func(raw []byte) error {
		e, err := proof.ParseEvent(raw)
		if err != nil || !e.HasPrivateText() || fault != nil {
			return err
		}
		bound := lines.Scan() && e.Join(lines.Bytes()) == nil
		if !bound {
			fault = broken(privateFile, "event %d: %v", e.Seq, proof.ErrPrivateText)
			return nil
		}
		r.Disclosed++
		r.disclosed.note(e, len(lines.Bytes()))
		return nil
	})
	switch {
	case err != nil:
		return err
	case fault != nil:
		return fault
	case lines.Scan() || lines.Err() != nil:
		return broken(privateFile, "it has text that no event binds")
	}
	r.claim("%s has the private text of %s, each as its event binds it.", privateFile, plural(r.Disclosed, "event"))
	return r.compare(privateFile, proof.HashDigest(sum))
}

// logFiles names the files that a log takes in this proof.
func (r *reading) logFiles() []string {
	if r.bound[privateFile] == "" {
		return []string{checkpointFile, eventsFile}
	}
	return []string{checkpointFile, eventsFile, privateFile}
}

func withheld(events int64) string {
	return fmt.Sprintf("The private text of %s, such as request paths, shell commands, messages and verifiers' output: "+
		"the proof has only salted digests, as it was exported without --disclose.", plural(events, "event"))
}
