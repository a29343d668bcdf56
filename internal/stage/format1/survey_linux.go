package format1

import (
	"encoding/gob"
	"hash/crc32"
	"os"
)

// A survey is what was noted of the workspace as the run started.
type survey struct {
	files   map[string]StartFile
	indexes map[string]finding // by git directory
}

// A finding is one record of a survey: a file's text, a piece of an index, or a list of files that git had.
type finding struct {
	Path   string
	Mode   uint32
	GitDir string
	Size   int // of the whole index
	Data   []byte
	Sum    uint32 // of Data, since the survey was never synced
	Clean  []StartFile
	Seen   bool // Data is from later than the start
}

// A StartFile is a file of the workspace as it was at the start. It has a text, or the id of a git blob.
type StartFile struct {
	Path, ID string
	Mode     uint32
	Size     int64
	Text     []byte
}

// surveyed reads the survey as far as it is whole.
func (s *Stage) surveyed() *survey {
	if s.survey != nil {
		return s.survey
	}
	s.survey = &survey{map[string]StartFile{}, map[string]finding{}}
	file, err := os.Open(s.path(surveyFile))
	if err != nil {
		return s.survey
	}
	defer file.Close()
	records := gob.NewDecoder(file)
	for {
		var f finding
		err := records.Decode(&f)
		if err != nil || f.Sum != crc32.ChecksumIEEE(f.Data) {
			return s.survey
		}
		s.survey.add(f)
	}
}

func (v *survey) add(f finding) {
	for _, clean := range f.Clean {
		if _, known := v.files[clean.Path]; !known {
			v.files[clean.Path] = clean
		}
	}
	if f.GitDir != "" {
		f.Data = append(v.indexes[f.GitDir].Data, f.Data...)
		v.indexes[f.GitDir] = f
	} else if f.Path != "" && !f.Seen {
		v.files[f.Path] = StartFile{Path: f.Path, Mode: f.Mode, Size: int64(len(f.Data)), Text: f.Data}
	}
}

// StartFile returns what is known of a file at the start of the run's last round.
func (s *Stage) StartFile(at Place) (StartFile, bool) {
	f, known := s.surveyed().files[at.Rel]
	return f, known && at.Tree == 0
}

// StartIndex returns the index that a git directory, given by its absolute path, had then, or nil.
func (s *Stage) StartIndex(gitDir string) []byte {
	if f := s.surveyed().indexes[gitDir]; len(f.Data) == f.Size {
		return f.Data
	}
	return nil
}
