package cordon

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"unicode/utf8"
)

// A Layer is where a call failed.
type Layer string

// The layers.
const (
	LayerCommand      Layer = "command"      // the tool ran, and failed
	LayerPolicy       Layer = "policy"       // the call was refused
	LayerSandbox      Layer = "sandbox"      // the sandbox died, is closed or is unknown
	LayerProvisioning Layer = "provisioning" // the sandbox could not be made
	LayerCredential   Layer = "credential"   // a token or a secret was missing or refused
	LayerTransport    Layer = "transport"    // no answer came, so the call may have run
)

// A Result is what came of a call in a sandbox.
type Result struct {
	Output string // for a failure, it has a line "error (LAYER): message"
	Failed Layer  // empty for a success
	Run    string // whose log has the call, if it reached one
	// Exited says that a command or a job has ended, with ExitCode. After a signal, that is 128 and its number.
	Exited   bool
	ExitCode int
	// Raw is the tool's own output, which need not be UTF-8. It is cut short where Output is.
	Raw string
}

// Execute calls a tool, and returns text for a model to read. The input is a JSON
// object, or for "shell" the command itself. A failure is text too, with a line
// "error (LAYER): message". The call is sent once, and never again.
func (s *Sandbox) Execute(ctx context.Context, name, input string) string {
	return s.Call(ctx, name, input).Output
}

// Call is Execute for a program that acts on failures, as a command can print any line.
func (s *Sandbox) Call(ctx context.Context, name, input string) Result {
	if !utf8.ValidString(input) { // JSON would change it in silence
		return failure(LayerPolicy, "the input is not UTF-8 text, and was not sent")
	}
	var answer struct {
		Output *string
		Error  Layer
		Run    string
		Exit   *int   `json:"exit_code"`
		Raw    []byte `json:"output_base64"`
	}
	err := s.client.call(ctx, http.MethodPost, s.path("/execute"), map[string]string{"name": name, "input": input}, &answer)
	if err == nil && answer.Output == nil {
		err = errors.New("the answer has no output")
	}
	if err == nil {
		result := Result{Output: *answer.Output, Failed: answer.Error, Run: answer.Run, Raw: string(answer.Raw)}
		if answer.Exit != nil {
			result.Exited, result.ExitCode = true, *answer.Exit
		}
		return result
	}
	switch r, refused := errors.AsType[*Refusal](err); {
	case !refused || r.HTTPStatus/100 != 4:
		return failure(LayerTransport, err.Error()+"; the call may have run, so check before you repeat it")
	case r.HTTPStatus == http.StatusUnauthorized:
		return failure(LayerCredential, r.Error())
	case r.Code == "NOT_FOUND":
		return failure(LayerSandbox, r.Error())
	default:
		return failure(LayerPolicy, r.Error())
	}
}

func failure(layer Layer, message string) Result {
	return Result{Output: fmt.Sprintf("error (%s): %s", layer, message), Failed: layer}
}
