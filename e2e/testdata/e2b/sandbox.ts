// What the tests of E2B's SDK share. The server is the one that E2B_API_URL names.
import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox, type SandboxOpts } from "e2b";

/** Creates a sandbox that ends with the test. */
export async function create(t: TestContext, options: SandboxOpts = {}): Promise<Sandbox> {
  const sandbox = await Sandbox.create(options);
  t.after(() => sandbox.kill());
  return sandbox;
}

export async function output(sandbox: Sandbox, command: string): Promise<string> {
  return (await sandbox.commands.run(command)).stdout.trim();
}

export async function eventually(what: string, holds: () => boolean | Promise<boolean>): Promise<void> {
  for (const end = Date.now() + 30_000; !(await holds()); await sleep(20)) {
    assert.ok(Date.now() < end, `still waiting until ${what}`);
  }
}

/** Requires an error of that class, whose message names the cause. */
export async function fails(call: Promise<unknown>, kind: abstract new (...args: never[]) => Error, says = /./): Promise<void> {
  await assert.rejects(call, (error) => error instanceof kind && says.test(error.message));
}
