package limits

import (
	"os"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox"
)

func TestOnlyARunThatWroteIsBlamedForAFullDisk(t *testing.T) {
	dir := t.TempDir()
	write := func(name string) {
		if err := os.WriteFile(dir+"/"+name, make([]byte, 1<<20), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("earlier")
	time.Sleep(30 * time.Millisecond) // past the tick of the clock that stamped it
	d := watchDisks([]sandbox.Mount{{Source: dir, Access: sandbox.Writable}})[0]
	d.reserve, d.walkAt = 1<<20, 1<<20
	if d.overrun(900 << 10) {
		t.Error("blamed for a file from before its start")
	}
	write("own")
	if d.overrun(2 << 20) {
		t.Error("stopped with room to spare")
	}
	if !d.overrun(900 << 10) {
		t.Error("not stopped in the reserve")
	}
}

func TestStagedChangesNeedRoomToBeStored(t *testing.T) {
	for _, staged := range []bool{false, true} {
		dir := t.TempDir()
		d := watchDisks([]sandbox.Mount{{Source: dir, Access: sandbox.Writable, Staged: staged}})[0]
		d.reserve = 1 << 20
		if err := os.WriteFile(dir+"/f", make([]byte, 2<<20), 0o600); err != nil {
			t.Fatal(err)
		}
		if d.overrun(2<<20) != staged {
			t.Errorf("staged: %v", staged)
		}
	}
}

func TestDiskMeterTrustsUsed(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, size int) {
		if err := os.WriteFile(dir+name, make([]byte, size), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write("/old", 4<<20)
	m := newDiskMeter([]sandbox.Mount{{Source: dir, Access: sandbox.Writable, Used: 4<<20 + 1}}, 1<<20)
	if m.start != 4<<20+1 || m.over(true) {
		t.Errorf("%+v", m)
	}
	write("/new", 2<<20)
	if !m.over(true) {
		t.Errorf("%+v", m)
	}
}
