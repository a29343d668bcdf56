package admission

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/base/jsonc"
	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// image returns the one that the flag names, or the zero value. A path starts at the current folder.
func (choice Choice) image() (image contract.Image, err error) {
	if choice.Image == "" {
		return image, nil
	} else if image, err = contract.ParseImage(choice.Image); err != nil {
		return image, fmt.Errorf("--image: %w", err)
	} else if image.Form != "" {
		image.Name, err = filepath.Abs(image.Name)
	}
	return image, err
}

// replaceImage keeps the contract's own pin if the flag names the same image.
func (choice Choice) replaceImage(c *contract.Contract) error {
	image, err := choice.image()
	if err == nil && image.Name != "" && !image.Same(c.Image) {
		c.Image = image
	}
	return err
}

// KeepImage gives a recipe's contract the image of the one that is served. Another would have the gateway send its user's logins.
func KeepImage(recipe, served *contract.Contract) error {
	if recipe.Image.Name != "" && !recipe.Image.Same(served.Image) {
		return errors.New("a recipe cannot choose an image; it has that of the served contract")
	}
	recipe.Image = served.Image
	return nil
}

// imageLine returns the line for a new contract, and what to tell the user. An image that the repository
// names is only offered, as a comment: init trusts what it writes, and a pull sends the user's login.
func imageLine(named string, place statedir.Place) (line, note string, err error) {
	if named == "" {
		offered, note := devcontainerImage(place.Workspace)
		if offered != "" {
			line = "# image: " + contract.YamlString(offered) + "\n# user: root               # to install packages in it\n"
		}
		return line, note, nil
	}
	image, err := Choice{Image: named}.image()
	if relative, _ := filepath.Rel(place.Workspace, image.Name); image.Form != "" && filepath.IsLocal(relative) {
		image.Name = "./" + filepath.ToSlash(relative)
	}
	return "image: " + contract.YamlString(image.String()) + "\n", "", err
}

// devcontainerImage returns the image that the workspace's devcontainer.json names, if any, and what to say of that file.
func devcontainerImage(workspace string) (image, note string) {
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return "", ""
	}
	defer root.Close()
	for _, name := range []string{".devcontainer/devcontainer.json", ".devcontainer.json"} {
		const most = 1 << 20
		raw, _ := hostfs.HeadIn(root.OpenFile, name, most)
		if raw == nil {
			continue
		}
		var file struct {
			Image                                          string
			Build, DockerFile, DockerComposeFile, Features any
		}
		if text, err := textenc.Text(raw); err != nil || json.Unmarshal(jsonc.Plain(text), &file) != nil {
			return "", name + " is not valid JSON of at most 1 MiB, so its image is not offered"
		}
		switch parsed, err := contract.ParseImage(file.Image); {
		case file.Image == "" && (file.Build != nil || file.DockerFile != nil):
			return "", name + " has only a Dockerfile, and Cordon builds no image. Build and save it, then add to the contract: image: docker-archive:PATH"
		case file.Image == "" && file.DockerComposeFile != nil:
			return "", name + " leaves its image to a Compose file; to use that image, name it in the contract under image"
		case file.Image == "":
			return "", ""
		case err != nil || parsed.Form != "":
			return "", name + " has an image that is not a plain name in a registry, so it is not offered"
		}
		note = fmt.Sprintf("%s names the image %s. To run in it, uncomment the line image in the contract, and run: cordon trust", name, file.Image)
		if file.Features != nil {
			note += ". Its features are not installed"
		}
		return file.Image, note
	}
	return "", ""
}
