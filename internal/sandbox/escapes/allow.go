package escapes

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// allowsEscape judges a sequence that is neither a control sequence nor a string. It leaves
// out those that change how the terminal parses, such as ESC % @, which ends UTF-8.
func allowsEscape(s []byte) bool {
	switch len(s) {
	case 1: // saving the cursor, scrolling, tab stops, the keypad, shifts, reset and the visual bell
		return strings.IndexByte("6789=>DEHMNOcgno", s[0]) >= 0
	case 2: // character sets, and the size of a line
		return strings.IndexByte("()*+", s[0]) >= 0 || s[0] == '#' && strings.IndexByte("34568", s[1]) >= 0
	}
	return false
}

// controls lists the control sequences that pass whatever their numbers are.
var controls = []struct {
	private, intermediate byte
	finals, why           string
}{
	{0, 0, "m@ABCDEFGHIJKLMPSTXZ`abdefgrsu", "colours, the cursor, erasing, scrolling and margins"},
	{0, 0, "cn", "what the terminal is, and where its cursor is"},
	{0, ' ', "q@A", "the cursor's shape, and scrolling sideways"},
	{0, '!', "p", "soft reset"},
	{0, '"', "q", "protection from erasing"},
	{0, '#', "{}PQ", "the stacks of attributes and colours"},
	{0, '$', "prtvxz{", "whether a mode is set; drawing in rectangles"},
	{0, '\'', "}~", "inserting and deleting columns"},
	{'?', 0, "JKSWmu", "selective erasing, tab stops, and questions about graphics and the keyboard"},
	{'?', '$', "p", "whether a mode is set"},
	{'>', 0, "cmnqu", "the terminal's version; keyboard protocols"},
	{'=', 0, "cu", "likewise"},
	{'<', 0, "u", "likewise"},
}

// privateModes may be set and reset. Absent are those that resize or raise the window,
// print, report the clipboard, or turn the terminal into one with another grammar.
var privateModes = []int{
	1, 66, 67, 1034, 1035, 1036, 1039, 2004, 7727, 9001, // the keyboard and pasting
	4, 5, 6, 7, 12, 25, 45, 69, 80, 1070, 2026, 2027, 8452, // drawing
	47, 1047, 1048, 1049, // the alternate screen
	9, 1000, 1002, 1003, 1005, 1006, 1007, 1015, 1016, // the mouse
	1004, 2031, 2048, // reports of focus, colour scheme and size
}

// appendControl adds what is allowed of a control sequence, given without ESC [.
func appendControl(out, s []byte) []byte {
	var private, intermediate byte
	numbers, final := s[:len(s)-1], s[len(s)-1]
	if len(numbers) > 0 && numbers[0] >= '<' {
		private, numbers = numbers[0], numbers[1:]
	}
	if last := len(numbers) - 1; last >= 0 && numbers[last] < '0' {
		intermediate, numbers = numbers[last], numbers[:last]
	}
	for _, b := range numbers {
		if b < '0' || b > ';' {
			return out
		}
	}
	if private == '?' && intermediate == 0 && strings.IndexByte("hlrs", final) >= 0 {
		return appendModes(out, numbers, final)
	}
	if allowsControl(private, intermediate, final, numbers) {
		out = append(append(out, esc, '['), s...)
	}
	return out
}

func allowsControl(private, intermediate, final byte, numbers []byte) bool {
	for _, row := range controls {
		if row.private == private && row.intermediate == intermediate && strings.IndexByte(row.finals, final) >= 0 {
			return true
		}
	}
	first, _, _ := strings.Cut(string(numbers), ";")
	switch {
	case intermediate != 0:
		return false
	case private == 0 && final == 't': // sizes and the stack of titles; not moving the window, or reading its title
		return oneOf(first, "14", "16", "18", "22", "23")
	case private == 0 && (final == 'h' || final == 'l'): // insertion, newline, and the cursor under screen
		return oneOf(string(numbers), "4", "20", "34")
	case private == '?' && final == 'n': // the cursor and the colour scheme
		return oneOf(string(numbers), "6", "996")
	}
	return false
}

// appendModes keeps the allowed modes of a list, since terminfo mixes them with others.
func appendModes(out, numbers []byte, final byte) []byte {
	var kept [][]byte
	for field := range bytes.SplitSeq(numbers, []byte(";")) {
		if mode, err := strconv.Atoi(string(field)); err == nil && slices.Contains(privateModes, mode) {
			kept = append(kept, field)
		}
	}
	if kept == nil {
		return out
	}
	return append(append(append(out, "\x1b[?"...), bytes.Join(kept, []byte(";"))...), final)
}

const (
	digits  = "0123456789"
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// allowsString judges the body of a string by the byte that introduced it.
func allowsString(kind byte, body string) bool {
	switch kind {
	case ']':
		return printable(body) && allowsCommand(body)
	case 'k':
		return printable(body)
	case 'P':
		return allowsDeviceString(body)
	case '_':
		return allowsKittyImage(body)
	}
	return false
}

// allowsCommand judges an operating system command (OSC).
func allowsCommand(body string) bool {
	number, rest, _ := strings.Cut(body, ";")
	switch number {
	case "0", "1", "2", "66": // titles, and text of another size
		return true
	case "4", "10", "11", "12", "17", "19", "104", "110", "111", "112", "117", "119": // colours
		return madeOf(rest, digits+letters+";:/#?. ")
	case "8": // a link, unless a click would hand it to just any program
		_, address, _ := strings.Cut(rest, ";")
		scheme, _, _ := strings.Cut(address, ":")
		return address == "" || oneOf(strings.ToLower(scheme), "http", "https", "file", "mailto")
	case "9": // a progress bar; the other forms notify, or run programs
		return strings.HasPrefix(rest, "4;") && madeOf(rest, digits+";")
	case "133": // where a prompt begins and ends
		return madeOf(rest, digits+"ABCD;")
	}
	return false
}

// allowsDeviceString passes sixel images, and two questions that editors ask. Some
// terminals repeat a question in their answer, so it may hold no free text.
func allowsDeviceString(body string) bool {
	if setting, ok := strings.CutPrefix(body, "$q"); ok {
		return oneOf(setting, "m", "r", "s", " q", `"q`, `"p`)
	}
	if names, ok := strings.CutPrefix(body, "+q"); ok {
		return madeOf(names, digits+"abcdefABCDEF;")
	}
	image, ok := strings.CutPrefix(strings.TrimLeft(body, digits+";"), "q")
	return ok && !strings.ContainsFunc(image, func(r rune) bool { return r > '~' || r < ' ' && r != '\n' && r != '\r' })
}

// allowsKittyImage passes an image that comes in the sequence itself. By
// another medium the terminal would read, or delete, a file of the host.
func allowsKittyImage(body string) bool {
	body, ok := strings.CutPrefix(body, "G")
	keys, data, _ := strings.Cut(body, ";")
	for pair := range strings.SplitSeq(keys, ",") {
		if strings.Contains(pair, "t=") && pair != "t=d" {
			return false
		}
	}
	return ok && madeOf(keys, digits+letters+"=,-") && madeOf(data, digits+letters+"+/=")
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

func madeOf(s, set string) bool { return strings.TrimLeft(s, set) == "" }

func oneOf(s string, list ...string) bool { return slices.Contains(list, s) }
