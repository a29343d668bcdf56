package obeyed

import "strings"

// splitCommands cuts shell text into simple commands, and those into words
// without their quotes. It drops comments and the files that output goes to.
func splitCommands(text string) [][]string {
	var s splitter
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c == '\\' && s.quote != '\'' && i+1 < len(text):
			i++
			if text[i] != '\n' {
				s.word = append(s.word, text[i])
			}
		case s.quote != 0 && c == s.quote:
			s.quote = 0
		case s.quote != 0:
			s.word = append(s.word, c)
		case c == '"' || c == '\'':
			s.quote = c
		case c == '#' && len(s.word) == 0:
			comment, _, _ := strings.Cut(text[i:], "\n")
			i += len(comment) - 1
		case c == ' ' || c == '\t' || c == '\r' || c == '<':
			s.endWord()
		case c == '>':
			s.endWord()
			s.isOutput = true
		case strings.IndexByte(";&|()`\n", c) >= 0:
			s.endCommand()
		default:
			s.word = append(s.word, c)
		}
	}
	s.endCommand()
	return s.commands
}

type splitter struct {
	commands [][]string
	words    []string
	word     []byte
	quote    byte // the quote that is open, or 0
	isOutput bool // the word follows ">"
}

func (s *splitter) endWord() {
	if len(s.word) == 0 {
		return
	}
	if !s.isOutput {
		s.words = append(s.words, string(s.word))
	}
	s.word, s.isOutput = nil, false
}

func (s *splitter) endCommand() {
	s.endWord()
	if len(s.words) > 0 {
		s.commands = append(s.commands, s.words)
	}
	s.words, s.isOutput = nil, false
}
