package tests

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// storedFields lists the names under which gob keeps the fields of a type.
func storedFields(prefix string, t reflect.Type) (names []string) {
	for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t.PkgPath() == "time" {
		return []string{prefix[1:]}
	}
	for field := range t.Fields() {
		if field.IsExported() {
			names = append(names, storedFields(prefix+"."+field.Name, field.Type)...)
		}
	}
	return names
}

// Gob would read a renamed field as empty, with no error. Add names to these lists, and take none out.
func TestStoredRecordsKeepTheirFieldNames(t *testing.T) {
	for record, stored := range map[reflect.Type]string{
		reflect.TypeFor[stage.Record](): `Workspace Git.Dirs Git.Alternates Git.GitDir Git.Refused WhyCopy Protect Hold Hide Reveal Secrets.Name Secrets.Kind Secrets.Value
			Secrets.Dir Secrets.Variable Secrets.Writable Seed StandIns.Path StandIns.Name StandIns.Text StandIns.Held StandIns.Size
			StandIns.Sum StandIns.Digest WasLaxer Now.Snapshot Now.Objects Now.Taken Now.Clock.Boot Now.Clock.BootedAt Now.Epoch Now.Changes Now.Facts
			Applied Epochs Checkpoints.Number Checkpoints.Name Checkpoints.Time Checkpoints.Why Checkpoints.Thinned
			Checkpoints.Version.Snapshot Checkpoints.Version.Objects Checkpoints.Version.Taken Checkpoints.Version.Clock.Boot
			Checkpoints.Version.Clock.BootedAt Checkpoints.Version.Epoch Checkpoints.Version.Changes Checkpoints.Version.Facts Mounted View
			MountedAt Rewriting`,
		reflect.TypeFor[swap.Journal](): `ID Stage Project Host.Main Host.Grafted Undo Digest KeepIn Steps.Path Steps.Before.Type Steps.Before.Flags Steps.Before.Mode
			Steps.Before.Size Steps.Before.Mtime Steps.Before.Digest Steps.Before.Target Steps.Before.Group Steps.Before.Seen Steps.After.Type
			Steps.After.Flags Steps.After.Mode Steps.After.Size Steps.After.Mtime Steps.After.Digest Steps.After.Target Steps.After.Group
			Steps.After.Seen Steps.Had.UID Steps.Had.GID Steps.Had.Extended Steps.Gets.UID Steps.Gets.GID Steps.Gets.Extended Steps.Order
			Steps.Keep Locks Displaced.Path Displaced.Before.Type Displaced.Before.Flags Displaced.Before.Mode Displaced.Before.Size
			Displaced.Before.Mtime Displaced.Before.Digest Displaced.Before.Target Displaced.Before.Group Displaced.Before.Seen
			Displaced.After.Type Displaced.After.Flags Displaced.After.Mode Displaced.After.Size Displaced.After.Mtime Displaced.After.Digest
			Displaced.After.Target Displaced.After.Group Displaced.After.Seen Displaced.Had.UID Displaced.Had.GID Displaced.Had.Extended
			Displaced.Gets.UID Displaced.Gets.GID Displaced.Gets.Extended Displaced.Order Displaced.Keep Left`,
	} {
		names := storedFields("", record)
		if want := strings.Fields(stored); !slices.Equal(names, want) {
			t.Errorf("%v is stored as %s", record, strings.Join(names, " "))
		}
	}
}
