package store

import (
	"database/sql"
	"time"
)

// SandboxHosts has the processes that take sandboxes, by their worker's id.
const SandboxHosts Table[SandboxHost] = "sandbox-host"

// A SandboxHost is a gateway to which others can pass a sandbox's requests.
type SandboxHost struct {
	Worker   string `json:"worker"`
	Host     string `json:"host,omitempty"`
	Service  string `json:"service"`
	Address  string `json:"address"`
	Capacity int    `json:"capacity"` // zero once it is stopping
}

// A Load counts the open sandboxes of one worker.
type Load struct{ All, OfTenant int }

// SandboxLoads returns the load of each worker that has a sandbox.
func (s *Store) SandboxLoads(tenant string) (map[string]Load, error) {
	return view(s, func(tx *Tx) (map[string]Load, error) {
		loads := map[string]Load{}
		return loads, tx.q.Each(func(rows *sql.Rows) (bool, error) {
			var worker string
			var l Load
			err := rows.Scan(&worker, &l.All, &l.OfTenant)
			loads[worker] = l
			return true, err
		}, `SELECT worker, count(*), count(CASE WHEN tenant = $1 THEN 1 END) FROM sandboxes WHERE worker <> '' AND state = 'open' GROUP BY worker`, tenant)
	})
}

// memoryCountsFor is how long a worker's word on memory is relied on.
const memoryCountsFor = 10 * time.Second

func dayOf(t time.Time) int64 { return t.Unix() / (24 * 60 * 60) }

// NoteUsage adds to the processor time that a tenant's sandboxes have used today, and says what memory they have at one worker.
func (s *Store) NoteUsage(tenant, worker string, cpu time.Duration, memory int64) error {
	now := time.Now()
	return s.UpdateNoSync(func(tx *Tx) error {
		if err := tx.writingPart().Exec(`DELETE FROM sandbox_usage WHERE tenant = $1 AND day < $2`, tenant, dayOf(now)); err != nil {
			return err
		}
		return tx.q.Exec(`INSERT INTO sandbox_usage VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (tenant, day, worker) DO UPDATE SET cpu = sandbox_usage.cpu + $4, memory = $5, seen = $6`,
			tenant, dayOf(now), worker, int64(cpu), memory, now.UnixNano())
	}, SandboxLock(tenant))
}

// A TenantUsage is what a tenant's sandboxes use, as one worker sees it.
type TenantUsage struct {
	CPU time.Duration // today, by UTC
	// MemoryElsewhere is what other workers have noted, and MostElsewhere is the largest part of that.
	MemoryElsewhere, MostElsewhere int64
}

// TenantUsage adds up what NoteUsage was told.
func (s *Store) TenantUsage(tenant, worker string) (TenantUsage, error) {
	now := time.Now()
	return view(s, func(tx *Tx) (u TenantUsage, err error) {
		err = tx.q.Each(func(rows *sql.Rows) (bool, error) {
			var by string
			var cpu, memory, seen int64
			err := rows.Scan(&by, &cpu, &memory, &seen)
			u.CPU += time.Duration(cpu)
			if by != worker && now.Sub(time.Unix(0, seen)) < memoryCountsFor {
				u.MemoryElsewhere, u.MostElsewhere = u.MemoryElsewhere+memory, max(u.MostElsewhere, memory)
			}
			return true, err
		}, `SELECT worker, cpu, memory, seen FROM sandbox_usage WHERE tenant = $1 AND day = $2`, tenant, dayOf(now))
		return u, err
	})
}
