import assert from "node:assert/strict";
import { test } from "node:test";
import { CommandExitError, InvalidArgumentError, NotFoundError, SandboxError, TimeoutError } from "e2b";
import { create, eventually, fails, output } from "./sandbox.ts";

test("everywhere: run gives output, status, variables and a folder", async (t) => {
  const { commands } = await create(t, { envs: { A: "sandbox", B: "sandbox" } });
  const result = await commands.run("echo $A $B; echo é >&2", { envs: { B: "command" }, user: "user" });
  assert.deepEqual(result, { exitCode: 0, error: undefined, stdout: "sandbox command\n", stderr: "é\n" });
  assert.equal((await commands.run("pwd", { cwd: "/usr" })).stdout, "/usr\n");
  await assert.rejects(commands.run("echo before; exit 3"), (e) => e instanceof CommandExitError && e.exitCode === 3 && e.stdout === "before\n");
  let streamed = "";
  await commands.run("seq 300000", { onStdout: (text) => void (streamed += text) });
  assert.ok(streamed === Array.from({ length: 300000 }, (_, i) => `${i + 1}\n`).join(""));
});

test("a command starts in the home, as user", async (t) => {
  assert.equal(await output(await create(t), "echo $HOME $PWD $(whoami)"), "/home/user /home/user user");
});

test("a background command is listed, fed, left, joined again and killed", async (t) => {
  const { commands } = await create(t);
  const cat = await commands.run("cat", { background: true, stdin: true, cwd: "/tmp", envs: { A: "b" } });
  const [listed, ...others] = await commands.list();
  assert.deepEqual([listed.pid, listed.args, listed.cwd, listed.envs.A, others], [cat.pid, ["-l", "-c", "cat"], "/tmp", "b", []]);
  await cat.sendStdin("one\n");
  await eventually("it echoes", () => cat.stdout === "one\n");
  await cat.disconnect();
  const again = await commands.connect(cat.pid);
  await commands.sendStdin(cat.pid, Buffer.from("two\n"));
  await commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "two\n");

  const sleeper = await commands.run("sleep 60", { background: true });
  await fails(sleeper.sendStdin("x"), InvalidArgumentError, /without stdin/);
  assert.equal(await sleeper.kill(), true);
  await fails(sleeper.wait(), CommandExitError, /killed/);
  assert.equal(await commands.kill(sleeper.pid), false);
  await fails(commands.connect(sleeper.pid), NotFoundError);
});

test("a command that cannot run or finish says why", async (t) => {
  const sandbox = await create(t);
  const { commands } = sandbox;
  await fails(commands.run("sleep 60", { timeoutMs: 300 }), TimeoutError);
  await eventually("it is killed", async () => (await commands.list()).length === 0);
  await fails(commands.run("true", { cwd: "/none" }), InvalidArgumentError, /\/none/);
  await fails(commands.run("true", { user: "root" }), InvalidArgumentError, /user: root/);
  await fails(commands.run("true", { user: "bob" }), InvalidArgumentError, /bob/);
  const sleeper = await commands.run("sleep 60", { background: true });
  await sandbox.kill();
  await fails(sleeper.wait(), SandboxError);
});

test("everywhere: a terminal is typed at, resized, joined again and killed", async (t) => {
  const { pty } = await create(t);
  let screen = "";
  const onData = (data: Uint8Array): void => void (screen += Buffer.from(data).toString());
  const shell = await pty.create({ cols: 80, rows: 24, envs: { A: "b" }, onData });
  await pty.sendInput(shell.pid, Buffer.from('echo "<$A $TERM $(stty size)>"\n'));
  await eventually("it answers", () => screen.includes("<b xterm-256color 24 80>"));
  await shell.disconnect();
  const again = await pty.connect(shell.pid, { onData });
  await pty.resize(shell.pid, { cols: 100, rows: 31 });
  await pty.sendInput(shell.pid, Buffer.from("stty size; exit 0\n"));
  assert.equal((await again.wait()).exitCode, 0);
  assert.match(screen, /31 100/);

  const other = await pty.create({ cols: 80, rows: 24, onData });
  assert.equal(await pty.kill(other.pid), true);
  await fails(other.wait(), CommandExitError);
  assert.equal(await pty.kill(other.pid), false);
});

test("git commits, branches, pushes and clones", async (t) => {
  const { git, files } = await create(t);
  const [repo, origin, clone] = ["/home/user/repo", "/home/user/origin.git", "/home/user/clone"];
  await git.configureUser("Test User", "user@example.test");
  await git.init(origin, { bare: true, initialBranch: "main" });
  await git.init(repo, { initialBranch: "main" });
  await files.write(`${repo}/a`, "one");
  assert.equal((await git.status(repo)).untrackedCount, 1);
  await git.add(repo);
  await git.commit(repo, "First");
  await git.remoteAdd(repo, "origin", origin);
  await git.push(repo, { remote: "origin", branch: "main" });
  await git.clone(origin, { path: clone });
  await git.createBranch(clone, "topic");
  assert.deepEqual(await git.branches(clone), { branches: ["main", "topic"], currentBranch: "topic" });
  assert.equal(await files.read(`${clone}/a`), "one");
});
