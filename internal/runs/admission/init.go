package admission

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/preset"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// Init writes the workspace's contract and trusts it. With no presets named,
// it picks those that suit the project and the installed agents. image, unless empty, is pulled and pinned.
func Init(s *statedir.Dir, place statedir.Place, presets []string, image string) (*contract.Contract, *preset.Plan, error) {
	if _, err := explain.Check(s, contract.Default(), place); err != nil {
		return nil, nil, err
	}
	plan, err := preset.Draft(PresetHost(place), presets)
	if err != nil {
		return nil, nil, err
	}
	var note string
	if plan.Image, note, err = imageLine(image, place); err != nil {
		return nil, nil, err
	} else if note != "" {
		plan.Notes = append(plan.Notes, note)
	}
	path := filepath.Join(place.Workspace, contract.FileName)
	c, err := create(path, plan.Text(filepath.Base(place.Workspace)), place)
	if err != nil {
		return nil, nil, err
	}
	if _, _, err = reach.PinImage(s, c, place); err == nil {
		err = Trust(s, c)
	}
	if err != nil {
		_ = os.Remove(path)
		return nil, nil, err
	}
	return c, plan, nil
}

// create writes a new contract file, and leaves none that does not load.
func create(path string, text []byte, place statedir.Place) (c *contract.Contract, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, os.ErrExist) {
		return nil, &statedir.StateError{Msg: path + " exists already", Hint: "see what it allows with: cordon check; presets go under extends, as in preset:go"}
	} else if err != nil {
		return nil, err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err == nil {
		c, err = Choice{File: path}.Load(place)
	}
	if err != nil {
		_ = os.Remove(path)
	}
	return c, err
}
