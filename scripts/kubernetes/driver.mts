// Drives the chart's three replicas with E2B's SDK, takes pods away under that load, and checks from outside what is left.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "e2b";
import { accountToken, callTool, gatewayProcess, holds, inPod, kubectl, metric, placements, run, service, settledPods, until, type Pod } from "./cluster.mts";
import { Client, through } from "./load.mts";
import { arrived, doubled, effect, total } from "./target.mts";

const clients: Client[] = [];
/** The restorations that each client is to have been told of. */
const lost = new Map<Client, number>();

function ok(what: string): void {
  console.log(`ok: ${what} (at ${Math.round(process.uptime())}s of the driver)`);
  // Calls may fail while a pod goes. They are shown, so that a change in how they do is noticed.
  const failures = clients.flatMap((client) => client.failures.splice(0)).map((text) => text.replace(/[\d.:]{9,}/g, "ADDRESS"));
  for (const text of new Set(failures)) console.log(`    ${failures.filter((other) => other === text).length} times: ${text}`);
}

async function clientsOn(pod: Pod): Promise<Client[]> {
  const here = (await placements()).filter((placement) => holds(pod, placement));
  return clients.filter(({ sandbox }) => here.some(({ id }) => id === sandbox.sandboxId));
}

/** Sees that every pod has a sandbox under load, and returns the pods. */
async function occupyPods(least = 1): Promise<Pod[]> {
  const pods = await settledPods();
  await Promise.all(
    pods.map(async (pod) => {
      for (let count = (await clientsOn(pod)).length; count < least; count++) {
        const client = await Client.create(pod.url);
        clients.push(client);
        await client.progress();
      }
      assert((await clientsOn(pod)).length >= least, `${pod.name} did not keep the sandboxes that it was asked for`);
    }),
  );
  return pods;
}

async function checkAll(): Promise<void> {
  await Promise.all(clients.map((client) => client.progress()));
  await Promise.all(clients.map((client) => client.check()));
  for (const client of clients) {
    assert.equal(client.restorations, lost.get(client) ?? 0, `how often ${client.sandbox.sandboxId} was said to be restored`);
  }
  assert.deepEqual(doubled(), [], "effects arrived twice");
}

async function anyGatewayServes(): Promise<void> {
  const pods = await occupyPods(2);
  for (const pod of pods) {
    for (const { sandbox, files } of clients) {
      const [name] = files.keys();
      const same = await Sandbox.connect(sandbox.sandboxId, through(pod.url));
      assert.equal(await same.files.read(`files/${name}`), `text of ${name}\n`);
    }
  }
  assert.deepEqual(clients.flatMap(({ failures }) => failures), [], "calls failed with nothing amiss");
  ok("each gateway serves the sandboxes of all");

  const bearer = (JSON.parse(await inPod("cordon", "token", "create", "driver", "--role", "metrics", "--json")) as { token: string }).token;
  for (const pod of pods) assert.equal(await metric(pod, bearer, "cordon_sandboxes_load"), 2 / 256);
  ok("each pod reports its load for the autoscaler");
}

async function serviceAccountsSignIn(): Promise<void> {
  const pods = await settledPods();
  const as = (apiKey: string, pod: Pod) => ({ ...through(pod.url), apiKey });
  const first = await accountToken("driver");
  const made = await Promise.all(pods.map((pod) => Sandbox.create(as(first, pod))));
  await made[0].files.write("kept", "across a renewal");
  const renewed = await Sandbox.connect(made[0].sandboxId, as(await accountToken("driver"), pods[1]));
  assert.equal(await renewed.files.read("kept"), "across a renewal");
  const runs = (await inPod("cordon", "log", "site", "--json")).split("\n").filter((line) => line.includes('"token"') && line.includes("serviceaccount:cordon:driver"));
  assert.equal(runs.length, 1, "how many runs the service account has opened");
  await assert.rejects(Sandbox.create(as(await accountToken("stranger"), pods[0])), /issuers\.cluster\.allow/);
  await assert.rejects(Sandbox.create(as(await accountToken("driver", "other"), pods[0])), /another audience/);
  await Promise.all(made.map((sandbox) => sandbox.kill()));
  ok("a service account's tokens are one run on three gateways, and another account's are refused");
}

async function secretsStayOutside(): Promise<void> {
  const look = "cat /run/cordon/host.key /proc/[0-9]*/environ; env; true";
  const outside = await inPod("sh", "-c", look);
  const inside = (await clients[0].sandbox.commands.run(look)).stdout;
  const { data } = JSON.parse(await kubectl("get", "secret", "cordon", "-o", "json")) as { data: Record<string, string> };
  assert.match(inside, /CORDON_RUN=/);
  for (const key of ["host.key", "database-url", "bucket-secret-access-key"]) {
    assert(outside.includes(atob(data[key])), `the pod has no ${key} where the sandbox looked`);
    assert(!inside.includes(atob(data[key])), `a sandbox read ${key}`);
  }
  ok("the pod can read its secrets, and a sandbox cannot");
}

async function templatesApply(): Promise<void> {
  const offline = await Sandbox.create("offline", through(service));
  const { stdout } = await offline.commands.run(`${effect("offline")} || echo refused`);
  assert.deepEqual([stdout, arrived("offline")], ["refused\n", 0]);
  await offline.kill();
  ok("a template has its own contract");
}

async function deletePod(): Promise<void> {
  const [pod] = await occupyPods();
  await kubectl("delete", "pod", pod.name);
  await checkAll();
  ok("the sandboxes of a deleted pod moved with every file");
}

/** Kills a gateway while a command and a tool call are in flight there. With replace, the pod and its disk go too. */
async function killGateway(replace: boolean): Promise<void> {
  const [other, , pod] = await occupyPods();
  const victims = await clientsOn(pod);
  const isVictim = (id: string) => victims.some(({ sandbox }) => sandbox.sandboxId === id);
  const began = Date.now();
  const checkpoints = await until("each sandbox there has a new checkpoint", async () => {
    const times = (await placements()).filter(({ id }) => isVictim(id)).map(({ id, checkpoint_at }) => [id, Date.parse(checkpoint_at ?? "")] as const);
    return times.length === victims.length && times.every(([, time]) => time > began) && new Map(times);
  });

  const [command, tool] = [`held-command-${began}`, `held-tool-${began}`];
  const forwarded = await Sandbox.connect(victims[0].sandbox.sandboxId, through(other.url));
  const inFlight = Promise.allSettled([forwarded.commands.run(effect(command)), callTool(pod.url, tool)]);
  await until("both calls are in flight", () => arrived(command) > 0 && arrived(tool) > 0);
  const gateway = gatewayProcess(pod);
  if (replace) {
    // Stopped first, so that it neither hears SIGTERM nor is started again in the same pod.
    process.kill(gateway, "SIGSTOP");
    await kubectl("delete", "pod", pod.name, "--force", "--grace-period=0");
  }
  await run("kill", "-KILL", String(gateway)).catch(() => assert(replace, "the gateway had already ended"));
  assert.deepEqual((await inFlight).map(({ status }) => status), ["rejected", "rejected"], "calls that were cut off");

  await until("the tool call's outcome is unknown", async () => (await callTool(service, tool)).status === "unknown");
  await Promise.all(victims.map((client) => client.progress()));
  for (const client of victims) {
    // A container that starts again in time still has its disk. Then its caller is told nothing, and may lose nothing.
    if (!replace && client.restorations === (lost.get(client) ?? 0)) continue;
    lost.set(client, (lost.get(client) ?? 0) + 1);
    client.writeOff(checkpoints.get(client.sandbox.sandboxId) ?? Infinity, client.restoredAt);
  }
  await checkAll();
  ok(`the sandboxes of a killed ${replace ? "pod came back from their checkpoints, and said so" : "container came back"}`);
}

async function upgrade(): Promise<void> {
  const old = await occupyPods();
  await run("helm", "upgrade", "cordon", "./cordon", "--reuse-values", "--set", "image=cordon.test/cordon:2");
  await kubectl("rollout", "status", "deployment/cordon", "--timeout=4m");
  const fresh = await settledPods();
  assert(fresh.every(({ name }) => old.every((pod) => pod.name !== name)), "a pod outlived the upgrade");
  await checkAll();
  ok("an upgrade replaced every pod, and lost no file");
}

async function pauseAll(): Promise<void> {
  const pods = await occupyPods();
  await Promise.all(clients.map((client) => client.stop()));
  // Each sandbox goes on by itself, with effects outside and notes of the time inside.
  const loops = (id: string) => `while sleep 0.2; do date +%s%3N >>times; done & for ((n = 0; ; n++)); do ${effect(`tick-${id}-$n`)}; sleep 0.1; done`;
  const allTick = async () => {
    const count = ({ sandbox }: Client) => total(`tick-${sandbox.sandboxId}-`);
    const before = clients.map(count);
    await until("every sandbox has effects", () => clients.every((client, i) => count(client) > before[i] + 1));
  };
  for (const { sandbox } of clients) await sandbox.commands.run(loops(sandbox.sandboxId), { background: true, timeoutMs: 0 });
  await allTick();

  await inPod("cordon", "pause");
  const paused = Date.now();
  for (const pod of pods) {
    assert.equal((await callTool(pod.url, `paused-${pod.name}`)).code, "GLOBAL_KILL_SWITCH");
    await assert.rejects(Sandbox.create(through(pod.url)), /pause/i);
  }
  for (const { sandbox } of clients) await assert.rejects(sandbox.commands.run(effect(`paused-${sandbox.sandboxId}`)), /pause/i);
  await sleep(500); // for what had already left
  const before = total();
  await sleep(2000);
  assert.deepEqual([total(), total("paused-")], [before, 0], "effects arrived during the pause");
  const resuming = Date.now();
  await inPod("cordon", "resume");

  await allTick();
  for (const pod of pods) assert.equal((await callTool(pod.url, `resumed-${pod.name}`)).status, "executed");
  for (const { sandbox } of clients) {
    const times = (await sandbox.files.read("times")).trim().split("\n").map(Number);
    assert(times.some((time) => time < paused), "it noted no time before the pause");
    assert.deepEqual(times.filter((time) => time > paused && time < resuming), [], `${sandbox.sandboxId} ran during the pause`);
  }
  ok(`one pause stopped ${clients.length} sandboxes and the tools on three gateways, and resume let them go on`);
}

await anyGatewayServes();
await serviceAccountsSignIn();
await secretsStayOutside();
await templatesApply();
await deletePod();
await killGateway(true);
await killGateway(false);
await upgrade();
await pauseAll();
await Promise.all(clients.map((client) => client.check()));
assert.deepEqual(doubled(), [], "effects arrived twice");
ok(`none of ${total("command-")} commands and ${total("tool-")} tool calls arrived twice`);
process.exit(0);
