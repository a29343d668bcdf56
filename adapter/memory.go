package adapter

import (
	"context"
	"fmt"
	"maps"
)

// Simulator returns the reference adapter, which "cordon adapter simulator" serves.
func Simulator() Adapter { return FromSystem("simulator", Memory{}, "simulator") }

// Memory is a [System] that keeps each tenant's state under its name.
// It replaces objects whole, and never changes one in place.
type Memory map[string]State

// Has implements [Tenants].
func (m Memory) Has(_ context.Context, tenant string) (bool, error) { return m[tenant] != nil, nil }

// Create implements [Tenants].
func (m Memory) Create(ctx context.Context, tenant string, seed State) error {
	if m[tenant] != nil {
		return fmt.Errorf("%w: the tenant %q exists", ErrRefused, tenant)
	}
	return m.Reset(ctx, tenant, seed)
}

// Reset implements [Tenants].
func (m Memory) Reset(_ context.Context, tenant string, seed State) error {
	m[tenant] = State{}
	maps.Copy(m[tenant], seed)
	return nil
}

// Delete implements [Tenants].
func (m Memory) Delete(_ context.Context, tenant string) error {
	delete(m, tenant)
	return nil
}

// State implements [Tenants].
func (m Memory) State(_ context.Context, tenant string) (State, error) {
	if m[tenant] == nil {
		return nil, fmt.Errorf("%w: there is no tenant %q", ErrRefused, tenant)
	}
	return m[tenant], nil
}

// Execute implements [System].
func (m Memory) Execute(ctx context.Context, tenant string, a Action) error {
	return m.put(ctx, tenant, a.ID, a.After)
}

// Rollback implements [System].
func (m Memory) Rollback(ctx context.Context, tenant string, a Action) error {
	return m.put(ctx, tenant, a.ID, a.Before)
}

func (m Memory) put(ctx context.Context, tenant, id string, o Object) error {
	state, err := m.State(ctx, tenant)
	delete(state, id)
	if err == nil && o != nil {
		state[id] = o
	}
	return err
}
