package diffpage

import (
	"slices"
	"strings"
	"testing"
)

func TestAPatchIsDealtOutToItsFiles(t *testing.T) {
	odd, renamed, long, many := &FileChange{Path: "x b/y"}, &FileChange{Path: "y", From: "é"}, &FileChange{Path: "long"}, &FileChange{Path: "many"}
	reader := patchReader{room: maxSheetBytes, files: map[string]*FileChange{odd.Path: odd, renamed.Path: renamed, long.Path: long, many.Path: many}}
	patch := "diff --git a/x b/y b/x b/y\nindex 1..2\n--- a/x b/y\n+++ b/x b/y\n@@ -1 +1 @@\n--- gone\n+diff --git a/y b/y\n" +
		"diff --git a/unlisted b/unlisted\n@@ -0,0 +1 @@\n+nobody's\n" +
		`diff --git "a/\303\251" b/y` + "\nrename to y\n" +
		"diff --git a/long b/long\n@@ -0,0 +1,2 @@\n+" + strings.Repeat("diff --git a/y b/y ", 10_000) + "\n+after\n" +
		"diff --git a/many b/many\n@@ -0,0 +1,9 @@\n" + strings.Repeat("+\n", maxFileLines)
	for range 2 { // a held file is in two patches
		if err := reader.read(strings.NewReader(patch)); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(odd.Lines, []string{"@@ -1 +1 @@", "--- gone", "+diff --git a/y b/y"}) || odd.Cut || !slices.Equal(renamed.Lines, []string{"rename to y"}) {
		t.Errorf("got %+v and %+v", odd, renamed)
	}
	if !long.Cut || len(long.Lines) != 3 || len(long.Lines[1]) != maxLineBytes+len("...") || !many.Cut || len(many.Lines) != maxFileLines {
		t.Errorf("long: %d lines, cut %v; many: %d lines, cut %v", len(long.Lines), long.Cut, len(many.Lines), many.Cut)
	}
}
