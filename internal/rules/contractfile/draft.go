package contractfile

import (
	"errors"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// CheckText reads a contract that is in no file yet, as strictly as one that is. Its error has no position.
func CheckText(text, home string) (*contract.Contract, error) {
	var c *contract.Contract
	text, err := readText(strings.NewReader(text))
	if err == nil {
		c, err = (&loader{home: home, bundle: Bundle{"./" + contract.FileName: text}}).loadMain("/" + contract.FileName)
	}
	if e, ok := errors.AsType[*contract.Error](err); ok {
		err = errors.New(e.Msg)
	}
	return c, err
}
