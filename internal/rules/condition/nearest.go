package condition

import "strings"

// Nearest returns the choice of which word could be a misspelling, or "".
func Nearest(word string, choices []string) string {
	if len(word) > 100 { // the work grows with the square of the length
		return ""
	}
	best, bestDistance := "", len(word)/3+2
	for _, choice := range choices {
		if len(word) > len(choice)+bestDistance || len(choice) > len(word)+bestDistance {
			continue
		}
		if d := distance(strings.ToLower(word), strings.ToLower(choice)); d < bestDistance && d < len(choice) {
			best, bestDistance = choice, d
		}
	}
	return best
}

// distance is the Levenshtein distance in bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
