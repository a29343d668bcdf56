package secret

import (
	"errors"
	"fmt"

	"github.com/joho/godotenv"

	"github.com/cordon-run/cordon/internal/base/textenc"
)

const maxDotenvSize = 1 << 20

// readVariable returns one value of an environment file.
func readVariable(path, name string) ([]byte, *stamp, error) {
	raw, read, err := readFile(path, maxDotenvSize)
	if err != nil {
		return nil, nil, err
	} else if len(raw) > maxDotenvSize {
		return nil, nil, errors.New("the file is larger than 1 MiB")
	}
	text, err := textenc.Text(raw)
	if err != nil {
		return nil, nil, fmt.Errorf("the file is %w", err)
	}
	variables, err := godotenv.Unmarshal(text)
	if err != nil { // whose text quotes the file
		return nil, nil, errors.New("the file has a line that is not NAME=VALUE, or a quote that does not end")
	}
	value, isSet := variables[name]
	if !isSet {
		return nil, nil, errors.New("the file does not set " + name)
	}
	return []byte(value), read, nil
}
