package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// A sandbox is measured each second while it works, and less often the longer that it does nothing.
	longestRest = 30 * time.Second
	sampleEvery = 5 * time.Second // in its history
	maxSamples  = 120
)

// A Sample is what a sandbox took at one time.
type Sample struct {
	Time       time.Time
	Processors float64 // in use, since the sample before
	Memory     int64
}

// A history is the measurements of one sandbox in this process.
type history struct {
	run     *guestRun     // that was measured last
	cpu     time.Duration // of that run
	memory  int64
	at      time.Time
	rest    time.Duration
	unnoted time.Duration // processor time that no sample has yet
	samples []Sample
}

// A meter has what each tenant's sandboxes use in this process.
type meter struct {
	mu     sync.Mutex               // guards the rest; taken after a Sandbox's
	cpu    map[string]time.Duration // that the store has yet to be told of
	memory map[string]int64
}

func (m *meter) spend(tenant string, cpu time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cpu == nil {
		m.cpu = map[string]time.Duration{}
	}
	m.cpu[tenant] += cpu
}

// sample measures a run of the sandbox now.
func (b *Sandbox) sample(w *guestRun) {
	now, usage := time.Now(), w.usage()
	b.mu.Lock()
	defer b.mu.Unlock()
	h := &b.usage
	if h.run != w {
		h.run, h.cpu, h.at = w, 0, w.started
	}
	spent := max(0, usage.CPU-h.cpu)
	if b.all.Quotas.of(b.stored.Tenant).CPU > 0 {
		b.all.meter.spend(b.stored.Tenant, spent)
	}
	h.rest = min(2*h.rest+tendEvery/2, longestRest)
	if spent > 20*time.Millisecond || b.used.After(h.at) {
		h.rest = 0
	}
	h.cpu, h.memory, h.at, h.unnoted = usage.CPU, usage.Memory, now, h.unnoted+spent
	since := w.started
	if len(h.samples) > 0 {
		since = h.samples[len(h.samples)-1].Time
	}
	if len(h.samples) == 0 || now.Sub(since) >= sampleEvery {
		h.samples = append(h.samples[max(0, len(h.samples)+1-maxSamples):], Sample{now, h.unnoted.Seconds() / now.Sub(since).Seconds(), usage.Memory})
		h.unnoted = 0
	}
}

// Usage returns the sandbox's latest samples in this process, and the bytes that its disk takes.
func (b *Sandbox) Usage(by Caller) (samples []Sample, disk int64, err error) {
	if err := by.mayLook(); err != nil {
		return nil, 0, err
	} else if w := b.running(); w != nil {
		b.sample(w)
	}
	disk = diskUsage(b.all.diskOf(b.entry()))
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.usage.samples), disk, nil
}

// A user is a running sandbox, with the memory that it had when it was last measured.
type user struct {
	run    *guestRun
	memory int64
}

// measure samples the sandboxes that are due, and holds each tenant to its quota.
func (all *Sandboxes) measure() {
	users, memory := map[string][]user{}, map[string]int64{}
	for _, b := range all.local() {
		w := b.running()
		if w == nil {
			continue
		}
		b.mu.Lock()
		due := b.usage.run != w || b.calls > 0 || b.used.After(b.usage.at) || time.Since(b.usage.at) >= b.usage.rest
		b.mu.Unlock()
		if due {
			b.sample(w)
		}
		b.mu.Lock()
		users[b.stored.Tenant] = append(users[b.stored.Tenant], user{w, b.usage.memory})
		memory[b.stored.Tenant] += b.usage.memory
		b.mu.Unlock()
	}
	all.meter.mu.Lock()
	cpu, before := all.meter.cpu, all.meter.memory
	all.meter.cpu, all.meter.memory = nil, memory
	all.meter.mu.Unlock()
	for tenant := range before { // the store is told that it has none here now
		users[tenant] = slices.Clip(users[tenant])
	}
	for tenant := range cpu {
		users[tenant] = slices.Clip(users[tenant])
	}
	for tenant, running := range users {
		if quota := all.Quotas.of(tenant); quota.CPU > 0 || quota.Memory > 0 {
			if all.state.Store.NoteUsage(tenant, all.worker, cpu[tenant], memory[tenant]) != nil {
				all.meter.spend(tenant, cpu[tenant])
			}
		}
		all.enforce(tenant, running)
	}
}

// An excess says by what a tenant is over its quota.
type excess struct {
	cpu, memory error
	bytes       int64 // that this gateway is to free
}

func (all *Sandboxes) excessOf(tenant string) (x excess, err error) {
	quota := all.Quotas.of(tenant)
	all.meter.mu.Lock()
	here := all.meter.memory[tenant]
	all.meter.mu.Unlock()
	if half := machineMemory() / 2; quota.Memory == 0 && isNamed(tenant) && here > half {
		x.bytes, x.memory = here-half, overQuota("close some", "the tenant %s uses %d MiB of memory, and by default no tenant gets more than half of a gateway's", tenant, here>>20)
	}
	if quota.CPU == 0 && quota.Memory == 0 {
		return x, nil
	}
	used, err := all.state.Store.TenantUsage(tenant, all.worker)
	if quota.CPU > 0 && used.CPU >= quota.CPU {
		x.cpu = overQuota("wait for midnight by UTC", "the tenant %s has used its %s of processor time for today", tenant, quota.CPU)
	}
	if total := here + used.MemoryElsewhere; quota.Memory > 0 && total > quota.Memory {
		x.memory = overQuota("close some", "the tenant %s uses %d MiB of memory, and its quota is %d MiB", tenant, total>>20, quota.Memory>>20)
		if here >= used.MostElsewhere { // or each gateway would free all of it
			x.bytes = total - quota.Memory
		}
	}
	return x, err
}

// checkUsage refuses to start processes for a tenant that is over its quota.
func (all *Sandboxes) checkUsage(tenant string) error {
	x, err := all.excessOf(tenant)
	return cmp.Or(err, x.cpu, x.memory)
}

// enforce ends processes, those of the largest sandbox first, until a tenant is within its quota. Their files stay.
func (all *Sandboxes) enforce(tenant string, running []user) {
	x, _ := all.excessOf(tenant) // if the store does not answer, the gate stops them
	slices.SortFunc(running, func(a, b user) int { return cmp.Compare(b.memory, a.memory) })
	for _, u := range running {
		if x.cpu == nil && x.bytes <= 0 {
			return
		}
		why := refusalIn(cmp.Or(x.cpu, x.memory), "").Decision.Reason
		all.state.Notify(fmt.Sprintf("run %s is ended, as %s", u.run.id(), why))
		all.meter.mu.Lock()
		all.meter.memory[tenant] -= u.memory
		all.meter.mu.Unlock()
		u.run.kill(why)
		x.bytes -= u.memory
	}
}
