package contractfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

const saveAsUTF8 = "save the file as UTF-8"

// openRegular opens path if it is, or links to, a regular file.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	notRegular := problem("not a regular file", "name a file")
	// Merely opening a device can have an effect, so look first.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, nil, notRegular
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, unreadable(err)
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, nil, notRegular
	}
	return f, info, nil
}

func unreadable(err error) *contract.Error {
	reason := err
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		reason = pathErr.Err
	}
	return &contract.Error{Msg: reason.Error(), Hint: "check the path and its permissions", Cause: err}
}

// readText returns a file's text as UTF-8 with LF line ends and no byte-order mark.
func readText(r io.Reader) (string, error) {
	const maxRaw = 4*maxFileSize + 2 // what UTF-16 and CRLF can make of a file at the limit
	tooLarge := problem(fmt.Sprintf("the file is over the size limit of %d KiB", maxFileSize>>10), "check that it is a contract, and shorten it")
	raw, err := io.ReadAll(io.LimitReader(r, maxRaw+1))
	if err != nil {
		return "", unreadable(err)
	}
	if len(raw) > maxRaw {
		return "", tooLarge
	}
	text, err := textenc.Text(raw)
	if err != nil {
		return "", problem("the file is "+err.Error(), saveAsUTF8)
	}
	text = strings.ReplaceAll(strings.ReplaceAll(strings.TrimLeft(text, "\uFEFF"), "\r\n", "\n"), "\r", "\n")
	if len(text) > maxFileSize {
		return "", tooLarge
	}
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text, checkLines(text)
}

// checkLines refuses characters that would make a reviewer and the parser
// see different files.
func checkLines(text string) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		content := strings.TrimLeft(line, " \t")
		comment := content == "\n" || content[0] == '#'
		column, indent, previous := 0, !comment, rune(0)
		for _, r := range line {
			column++
			if e := checkRune(r, indent, !comment && (previous == ':' || previous == '-')); e != nil {
				e.Line, e.Column = number, column
				return e
			}
			indent, previous = indent && r == ' ', r
		}
	}
	return nil
}

func checkRune(r rune, indent, separator bool) *contract.Error {
	switch {
	case r == '\t' && indent:
		return problem("a tab is used for indentation", "indent with spaces")
	case r == '\t' || r == '\n':
		return nil
	case r == utf8.RuneError:
		return problem("the text is not valid UTF-8", saveAsUTF8)
	case unicode.IsSpace(r) && r != ' ' && (indent || separator):
		return problem(fmt.Sprintf("the unusual space %U stands where YAML needs an ordinary one", r), "type the space again")
	case r == 0:
		return problem("the file has a zero byte, as UTF-32 has, and UTF-16 without a byte order mark", saveAsUTF8)
	case unicode.IsControl(r), 0x2028 <= r && r <= 0x202e, 0x2066 <= r && r <= 0x2069, r == 0x200b, r == 0xfeff:
		return problem(fmt.Sprintf("the invisible character %U is not allowed", r), "delete it")
	}
	return nil
}
