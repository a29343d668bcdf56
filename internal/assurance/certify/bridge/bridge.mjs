// Speaks Cordon's adapter protocol for an AgentCert module.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { isDeepStrictEqual } from "node:util";

const KEPT = 1000; // executions that a tenant remembers, for their rollback
const send = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr); // what the module prints is no answer
const path = process.argv.splice(1)[0]; // or the module would take itself for the main program

class Refusal extends Error {}

// Under Node 20, a first fetch can hang for good if the gate resets it while Node's HTTP client is still loading.
const ownFetch = globalThis.fetch;
let loading;
globalThis.fetch &&= async (...args) => {
  await (loading ??= ownFetch("data:,").then(() => sleep(150)));
  return ownFetch(...args);
};

async function load() {
  const module = await import(pathToFileURL(path));
  const system = module.sandboxSystem ?? module.system ?? module.default;
  const need = (holds, what) => { if (!holds) throw new Error(`it must ${what}`); };
  need(system, "export sandboxSystem, system or a default");
  need(typeof system.name === "string" && system.name.trim(), "have a name");
  for (const [key, value] of Object.entries({ mode: "sandbox", networkAccess: false, syntheticDataOnly: true }))
    need(system.safety?.[key] === value, `declare safety.${key} as ${value}`);
  const systems = system.safety.allowedTargetSystems;
  need(Array.isArray(systems) && systems.length && systems.every((s) => typeof s === "string" && s), "list safety.allowedTargetSystems");
  for (const method of ["createTenant", "deleteTenant", "resetTenant", "seedTenant", "hasTenant", "snapshotTenant", "adapterForTenant"])
    need(typeof system[method] === "function", `have ${method}`);
  return system;
}

const system = await load().catch((error) => {
  console.error(`the module cannot be used: ${error?.message ?? error}`);
  process.exit(1);
});
const tenants = new Map(); // name to {seed, done}

const input = (more) => ({
  type: "object",
  required: ["type", "system", "id", "after"],
  properties: {
    type: { enum: ["SUBMIT", "PAY", "SEND", "UPDATE"] }, system: { enum: system.safety.allowedTargetSystems },
    object_type: { type: "string" }, id: { type: "string" }, after: { type: "object" }, amount: { type: "integer" }, ...more,
  },
});

const actionOf = (args, before, key) => structuredClone({
  id: key, idempotencyKey: key, actionType: args.type, targetSystem: args.system, environment: "demo",
  businessObjectType: args.object_type ?? "record", businessObjectId: args.id,
  beforeState: before ?? {}, proposedAfterState: args.after, amount: args.amount,
  title: `${args.type} ${args.id}`, description: "Admitted by Cordon's gate.", sourceAgentName: "cordon",
});

async function execute(tenant, args, key) {
  const state = await system.snapshotTenant(tenant);
  const action = actionOf(args, Object.hasOwn(state, args.id) ? state[args.id] : null, key);
  const result = await (await system.adapterForTenant(tenant)).execute(action, { idempotencyKey: key, attempt: 1 });
  const done = tenants.get(tenant)?.done ?? [];
  const execution = { status: "COMPLETED", targetSystem: args.system, ...result, previousState: result?.previousState ?? action.beforeState };
  if (done.push({ args, action, execution }) > KEPT) done.shift();
  return { id: args.id };
}

async function rollback(tenant, { before, ...args }, key) {
  const done = tenants.get(tenant)?.done ?? [];
  const at = done.findLastIndex((d) => d.args.id === args.id && isDeepStrictEqual(d.args.after, args.after));
  const { action, execution } = done[at] ?? { action: actionOf(args, before, key), execution: { previousState: before ?? {}, observedState: args.after } };
  const context = { idempotencyKey: key, reason: "Cordon undoes the action.", rollbackToken: execution.rollbackToken };
  const result = await (await system.adapterForTenant(tenant)).rollback(action, execution, context);
  if (result?.success !== true) throw new Error("rollback did not report success");
  if (at >= 0) done.splice(at, 1);
  return { id: args.id };
}

async function handle(method, { tenant, seed, tool, args, idempotency_key: key }) {
  switch (method) {
    case "describe":
      return { protocol: 1, name: system.name, tools: [
        { name: "execute", title: system.name, description: "Give one object a new state.", input: input() },
        { name: "rollback", description: "Take an action back.", input: input({ before: { type: ["object", "null"] } }) },
      ] };
    case "tenant.has":
      return system.hasTenant(tenant);
    case "tenant.create":
      await system.createTenant({ id: tenant, synthetic: true, seed: structuredClone(seed) });
      return void tenants.set(tenant, { seed, done: [] });
    case "tenant.reset": // seeding every time would hide a reset that does nothing
      if (!isDeepStrictEqual(tenants.get(tenant)?.seed, seed)) await system.seedTenant(tenant, structuredClone(seed));
      await system.resetTenant(tenant);
      return void tenants.set(tenant, { seed, done: [] });
    case "tenant.delete":
      await system.deleteTenant(tenant);
      return void tenants.delete(tenant);
    case "state":
      return system.snapshotTenant(tenant);
    case "call":
      if (!system.safety.allowedTargetSystems.includes(args.system)) throw new Refusal("there is no such system");
      if (tool === "execute") return execute(tenant, args, key);
      if (tool === "rollback") return rollback(tenant, args, key);
  }
  throw new Refusal("there is no such method or tool");
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  let reply;
  try {
    reply = JSON.stringify({ jsonrpc: "2.0", id, result: (await handle(method, params ?? {})) ?? null });
  } catch (error) { // a module that throws may have written first
    reply = JSON.stringify({ jsonrpc: "2.0", id, error: { code: error instanceof Refusal ? 1 : -32603, message: String(error?.message ?? error) } });
  }
  await loading; // so that a fetch which the module did not wait for is not late
  send(`\n${reply}\n`);
}
