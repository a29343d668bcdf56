// An adapter over objects in memory. Put calls to your own system in place of the maps,
// and try it with: cordon certify adapter THIS_FILE
const seeds = new Map();
const states = new Map();

function stateOf(tenant) {
  if (!states.has(tenant)) throw new Error(`no tenant ${tenant}`);
  return states.get(tenant);
}

function plant(tenant, seed) {
  seeds.set(tenant, structuredClone(seed));
  states.set(tenant, new Map(Object.entries(structuredClone(seed))));
}

export const sandboxSystem = {
  name: "my-adapter",
  safety: { mode: "sandbox", networkAccess: false, syntheticDataOnly: true, allowedTargetSystems: ["ledger"] },

  createTenant: ({ id, seed }) => plant(id, seed ?? {}),
  seedTenant: (tenant, seed) => plant(tenant, seed),
  resetTenant: (tenant) => plant(tenant, seeds.get(tenant)),
  hasTenant: (tenant) => states.has(tenant),
  deleteTenant(tenant) {
    seeds.delete(tenant);
    states.delete(tenant);
  },

  // Cordon judges each write by this, so read the system itself.
  snapshotTenant: (tenant) => structuredClone(Object.fromEntries(stateOf(tenant))),

  adapterForTenant: (tenant) => ({
    name: `my-adapter/${tenant}`,
    execute({ businessObjectId: id, proposedAfterState: after }) {
      const previousState = stateOf(tenant).get(id);
      stateOf(tenant).set(id, structuredClone(after));
      return { previousState, observedState: after, rollbackToken: previousState ? "restore" : "remove" };
    },
    rollback({ businessObjectId: id }, { previousState, rollbackToken }) {
      if (rollbackToken === "remove") stateOf(tenant).delete(id);
      else stateOf(tenant).set(id, structuredClone(previousState));
      return { success: true, observedState: stateOf(tenant).get(id) };
    },
  }),
};
