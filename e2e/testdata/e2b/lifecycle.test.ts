import assert from "node:assert/strict";
import { test } from "node:test";
import { AuthenticationError, Sandbox, SandboxError, type SandboxListOpts, SandboxNotFoundError, Secret, Template, TimeoutError, Volume } from "e2b";
import { create, eventually, fails, output } from "./sandbox.ts";

async function list(options: SandboxListOpts): Promise<string[][]> {
  const pages: string[][] = [];
  for (const paginator = Sandbox.list(options); paginator.hasNext; ) {
    pages.push((await paginator.nextItems()).map((s) => s.sandboxId));
  }
  return pages;
}

test("everywhere: a sandbox is described, renewed, joined and killed", async (t) => {
  const sandbox = await create(t, { metadata: { job: "one" }, timeoutMs: 60_000 });
  const id = sandbox.sandboxId;
  const info = await sandbox.getInfo();
  assert.deepEqual([info.sandboxId, info.templateId, info.state, info.metadata], [id, "base", "running", { job: "one" }]);
  assert.ok(Math.abs(Number(info.endAt) - Number(info.startedAt) - 60_000) < 10_000);
  await sandbox.setTimeout(900_000);
  assert.ok(Number((await Sandbox.getInfo(id)).endAt) - Date.now() > 800_000);
  await sandbox.files.write("note", "kept");
  assert.equal(await (await Sandbox.connect(id, { apiKey: process.env.SAME_ACTOR_KEY })).files.read("note"), "kept");
  assert.equal(await sandbox.isRunning(), true);

  assert.deepEqual([await sandbox.kill(), await Sandbox.kill(id), await sandbox.isRunning()], [true, false, false]);
  for (const call of [() => Sandbox.connect(id), () => sandbox.getInfo(), () => sandbox.setTimeout(1000), () => sandbox.pause(), () => sandbox.commands.run("true")]) {
    await fails(call(), SandboxNotFoundError);
  }
  await fails(sandbox.files.read("note"), TimeoutError);
});

test("sandboxes are listed by metadata and state, in pages", async (t) => {
  const metadata = { "a key": "a b+c&d=%41é" };
  const ids: string[] = [];
  for (let i = 0; i < 3; i++) {
    ids.push((await create(t, { metadata })).sandboxId);
  }
  await create(t, { metadata: { "a key": "other" } });
  await Sandbox.pause(ids[1]);
  assert.deepEqual(await list({ query: { metadata }, limit: 2 }), [[ids[2], ids[1]], [ids[0]]]);
  assert.deepEqual(await list({ query: { metadata, state: ["running", "paused"] }, order: "asc" }), [ids]);
  assert.deepEqual(await list({ query: { metadata, state: ["paused"] } }), [[ids[1]]]);
  assert.deepEqual(await list({ query: { metadata, template: "other" } }), [[]]);
  assert.deepEqual(await list({ query: { metadata, startedAfter: new Date(Date.now() + 60_000) } }), [[]]);
});

test("a sandbox is its actor's alone", async (t) => {
  const { sandboxId } = await create(t);
  const other = { apiKey: process.env.OTHER_ACTOR_KEY };
  assert.deepEqual(await list(other), [[]]);
  await fails(Sandbox.connect(sandboxId, other), SandboxNotFoundError);
  assert.equal(await Sandbox.kill(sandboxId, other), false);
  await fails(Sandbox.create({ apiKey: "made-up" }), AuthenticationError);
  const stranger = new Sandbox({ sandboxId, envdVersion: "0.6.4", envdAccessToken: "made-up" });
  await fails(stranger.commands.run("touch x"), AuthenticationError);
  await fails(stranger.files.write("x", ""), AuthenticationError);
  assert.equal(await (await Sandbox.connect(sandboxId)).files.exists("x"), false);
});

test("everywhere: a pause keeps the files, and connect resumes", async (t) => {
  const sandbox = await create(t, { envs: { A: "b" } });
  await output(sandbox, "echo home >note; echo tmp >/tmp/note");
  assert.deepEqual([await sandbox.pause(), await sandbox.betaPause(), await sandbox.isRunning()], [true, false, false]);
  assert.equal((await sandbox.getInfo()).state, "paused");
  await sandbox.connect();
  assert.equal(await output(sandbox, "cat note /tmp/note; echo $A"), "home\ntmp\nb");
});

test("a template gives an image and root, whose system a pause and a fork keep", async (t) => {
  const sandbox = await create(t, { template: "system" }); // which has sh, and no bash
  assert.equal((await sandbox.commands.run("id -u", { user: "root" })).stdout, "0\n");
  await sandbox.files.write("/usr/lib/installed", "kept", { user: "root" });
  await sandbox.files.remove("/usr/bin/head");
  await sandbox.pause();
  const [fork] = await (await sandbox.connect()).fork();
  assert.ok(fork instanceof Sandbox, String(fork));
  t.after(() => fork.kill());
  const look = "cat /usr/lib/installed || :; ls /usr/bin/head || :";
  assert.deepEqual([await output(sandbox, look), await output(fork, look)], ["kept", "kept"]);
  assert.equal(await output(await create(t, { template: "system" }), look), "/usr/bin/head");
});

test("at its time-out a sandbox is killed, or paused", async (t) => {
  const [killed, paused] = [await create(t), await create(t, { lifecycle: { onTimeout: "pause" } })];
  await paused.files.write("note", "kept");
  await Promise.all([killed.setTimeout(1000), paused.setTimeout(1000)]);
  await eventually("it is paused", async () => (await paused.getInfo()).state === "paused");
  await eventually("the other has ended", async () => !(await killed.isRunning()));
  await fails(killed.connect(), SandboxNotFoundError);
  assert.equal(await (await paused.connect()).files.read("note"), "kept");
});

test("a snapshot outlives its sandbox, and makes new ones", async (t) => {
  const sandbox = await create(t);
  await sandbox.files.write("note", "then");
  const { snapshotId } = await sandbox.createSnapshot({ name: "prepared" });
  await sandbox.files.write("note", "later");
  assert.deepEqual((await sandbox.listSnapshots().nextItems()).map((s) => s.snapshotId), [snapshotId]);
  await sandbox.kill();
  for (const template of [snapshotId, "prepared"]) {
    assert.equal(await (await create(t, { template })).files.read("note"), "then");
  }
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);
  assert.deepEqual(await Sandbox.listSnapshots().nextItems(), []);
  await fails(Sandbox.create(snapshotId), SandboxError, /template/);
});

test("everywhere: forks start alike and go their own ways", async (t) => {
  const sandbox = await create(t);
  await sandbox.files.write("note", "shared");
  const forks = await sandbox.fork({ count: 2 });
  assert.equal(forks.length, 2);
  for (const fork of [...forks, sandbox]) {
    assert.ok(fork instanceof Sandbox, String(fork));
    t.after(() => fork.kill());
    assert.equal(await output(fork, "cat note; rm note"), "shared");
  }
});

test("metrics show what a sandbox uses", async (t) => {
  const sandbox = await create(t);
  await sandbox.files.write("big", new Blob([new Uint8Array(4 << 20).fill(1)]));
  const sample = (await sandbox.getMetrics()).at(-1);
  assert.ok(sample && sample.cpuCount > 0 && sample.cpuUsedPct >= 0, JSON.stringify(sample));
  assert.ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal && sample.diskUsed >= 4 << 20 && sample.diskUsed < sample.diskTotal, JSON.stringify(sample));
  assert.ok(Math.abs(Date.now() - Number(sample.timestamp)) < 60_000);
});

test("what is not supported is refused by name", async () => {
  await fails(Sandbox.create("no-such-template"), SandboxError, /no-such-template/);
  await fails(Sandbox.create({ template: "base", mcp: { duckduckgo: {} } }), SandboxError, /mcp/i);
  await fails(Sandbox.create({ volumeMounts: { "/data": "data" } }), SandboxError, /volume/i);
  await fails(Sandbox.create({ iam: { tokens: { a: { audience: "a", tokenType: "JWT-SVID" } } } }), SandboxError, /iam/i);
  await fails(Sandbox.create({ network: { egressProxy: { address: "proxy.example.test:1080" } } }), SandboxError, /proxy/i);
  await fails(Sandbox.create({ network: { rules: { "a.example.test": [{ transform: { headers: { A: "b" } } }] } } }), SandboxError, /rules/i);
  await fails(Volume.create("data"), Error, /volume/i);
  await fails(Secret.list().nextItems(), Error, /secret/i);
  await fails(Template.build(Template().fromBaseImage(), "mine"), Error, /template/i);
});
