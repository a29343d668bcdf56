// A client that keeps one sandbox busy, and remembers what it was promised.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "e2b";
import { callTool, service, token, until } from "./cluster.mts";
import { arrived, effect } from "./target.mts";

export const through = (url: string) => ({ apiUrl: url, sandboxUrl: url, apiKey: token });

export class Client {
  readonly sandbox: Sandbox;
  /** When each file's write was confirmed, by its name. */
  readonly files = new Map<string, number>();
  /** The effects that Cordon confirmed. */
  readonly effects: string[] = [];
  /** How often the sandbox was said to be restored from its checkpoint, and when last. */
  restorations = 0;
  restoredAt = 0;
  /** Calls that failed for another reason. */
  readonly failures: string[] = [];
  /** Rounds in which every call succeeded. */
  private rounds = 0;
  private stopping = false;
  private readonly working: Promise<void>;

  /** Asks one gateway for a sandbox, and uses it through the Service from then on. */
  static async create(url: string): Promise<Client> {
    const { sandboxId } = await Sandbox.create({ ...through(url), timeoutMs: 1_800_000 });
    return new Client(await until("the Service answers", () => Sandbox.connect(sandboxId, { ...through(service), timeoutMs: 1_800_000 })));
  }

  private constructor(sandbox: Sandbox) {
    this.sandbox = sandbox;
    this.working = this.work();
  }

  private async work(): Promise<void> {
    for (let round = 0; !this.stopping; round++) {
      const name = `${this.sandbox.sandboxId}-${round}`;
      const results = await Promise.allSettled([this.useSandbox(name), this.useTool(`tool-${name}`)]);
      for (const result of results) if (result.status === "rejected") this.note(result.reason);
      if (results.every(({ status }) => status === "fulfilled")) this.rounds++;
      await sleep(400);
    }
  }

  /** A command has no key, so one that fails is not sent again. */
  private async useSandbox(name: string): Promise<void> {
    await this.sandbox.files.write(`files/${name}`, `text of ${name}\n`);
    this.files.set(name, Date.now());
    await this.sandbox.commands.run(effect(`command-${name}`));
    this.effects.push(`command-${name}`);
  }

  /** Sends each key twice at once, and again until Cordon says how it ended. */
  private async useTool(id: string): Promise<void> {
    const send = () =>
      until(`${id} has ended`, async () => {
        const answer = await callTool(service, id);
        return (answer.status === "executed" || answer.status === "unknown" || this.stopping) && answer;
      });
    const answers = await Promise.all([send(), send()]);
    if (answers.some(({ status }) => status === "executed")) this.effects.push(id);
  }

  private note(error: unknown): void {
    if (/restored from/.test(String(error))) {
      this.restorations++;
      this.restoredAt = Date.now();
    } else {
      this.failures.push(String(error));
    }
  }

  /** Waits for a whole round that began after now. */
  async progress(): Promise<void> {
    const wanted = this.rounds + 2;
    await until(`${this.sandbox.sandboxId} works`, () => {
      assert(this.rounds >= wanted, this.failures.at(-1));
      return true;
    });
  }

  /** Gives up the files that were confirmed in a span of time, which a lost pod may take with it. */
  writeOff(from: number, to: number): void {
    for (const [name, time] of this.files) if (time >= from && time <= to) this.files.delete(name);
  }

  /** Checks that every confirmed file is there with its text, and that every confirmed effect arrived once. */
  async check(): Promise<void> {
    const names = [...this.files.keys()];
    const { stdout } = await until("the files are read", () => this.sandbox.commands.run("grep -rs '' files || true"));
    const lines = new Set(stdout.split("\n"));
    assert(names.length > 0 && this.effects.length > 0, "there was no load");
    assert.deepEqual(names.filter((name) => !lines.has(`files/${name}:text of ${name}`)), [], "files were lost");
    assert.deepEqual(this.effects.filter((id) => arrived(id) !== 1), [], "confirmed effects did not arrive once");
  }

  async stop(): Promise<void> {
    this.stopping = true;
    await this.working;
  }
}
