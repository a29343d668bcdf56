package tests

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/stage/apply"
)

func TestANewerJournalIsNotCalledDamaged(t *testing.T) {
	f := parallel(t)
	f.host("mkdir -p ../home/journals")
	newer := []byte("cordon stage 99\nanything")
	must(t, os.WriteFile(f.home+"/journals/id.swapping", binary.BigEndian.AppendUint32(newer, crc32.ChecksumIEEE(newer)), 0o600))
	err := apply.Recover(f.home, func(apply.Recovered) error { return nil })
	f.wantError(err, "newer version")
	if strings.Contains(err.Error(), "remove") {
		t.Errorf("got %v", err)
	}
}

func TestAnEditIsSeenThoughTheClockWentBack(t *testing.T) {
	f := parallel(t)
	f.host("echo old >both")
	f.create()
	f.Latest.Taken += int64(time.Hour) // the run began by a clock that was an hour ahead
	f.Rec.MountedAt += int64(time.Hour)
	f.agent("echo run >both")
	f.host("echo user >both")
	f.capture()
	f.wantConflict(f.tryApply(apply.Selection{}), "both")
	f.want("cat both", "user")
}
