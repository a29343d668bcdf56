package contractfile

import "github.com/cordon-run/cordon/internal/rules/contract"

// setImage replaces the image of a file that this one extends.
func (f *file) setImage(s string) error {
	image, err := contract.ParseImage(s)
	if err != nil {
		return err
	}
	if image.Form != "" {
		p, err := f.resolve(image.Name)
		if err != nil {
			return err
		} else if err := f.checkPortable(p); err != nil {
			return err
		}
		image.Name = p.abs
		f.AddSpelling("image", p.abs, p.spelling())
	}
	if f.bundle == nil {
		image.File = f.main
	}
	f.Image = image
	return nil
}
