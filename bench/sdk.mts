// The benchmark's client of E2B's SDK. It reads a step's name from each line, takes the step, and prints the seconds that count.
import { equal, ok } from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createInterface } from "node:readline";
import { Sandbox } from "e2b";

const lease = { timeoutMs: 3_600_000 };
const mebibyte = randomBytes(1 << 20);
const fileSize = 1 << 30;

async function timed(work: () => Promise<unknown>): Promise<number> {
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}

/** Times a new sandbox from the request for it to the first output of a command in it. */
async function firstOutput(make: () => Promise<Sandbox>, check = "true"): Promise<number> {
  const began = performance.now();
  let heard = NaN;
  const sandbox = await make();
  const { stdout } = await sandbox.commands.run("echo ready", { onStdout: () => void (heard ||= performance.now()) });
  equal(stdout, "ready\n");
  await sandbox.commands.run(check);
  await sandbox.kill();
  return (heard - began) / 1000;
}

async function fork(parent: Sandbox): Promise<Sandbox> {
  const [child] = await parent.fork();
  ok(child instanceof Sandbox, String(child));
  return child;
}

async function upload(to: Sandbox): Promise<number> {
  let sent = 0;
  const data = new ReadableStream<Uint8Array>({
    pull(stream) {
      stream.enqueue(mebibyte);
      sent += mebibyte.length;
      if (sent === fileSize) stream.close();
    },
  });
  return timed(() => to.files.write("large", data));
}

async function download(from: Sandbox): Promise<number> {
  return timed(async () => {
    let received = 0;
    for await (const piece of await from.files.read("large", { format: "stream" })) received += piece.length;
    equal(received, fileSize);
  });
}

// Most steps use one sandbox. For those that are direct, the SDK sends its calls on files to a plain server instead.
const sandbox = await Sandbox.create(lease);
const direct = (): Promise<Sandbox> => Sandbox.connect(sandbox.sandboxId, { sandboxUrl: process.env.DIRECT_URL });

const steps: Record<string, (count: number) => Promise<number>> = {
  create: () => firstOutput(() => Sandbox.create()),
  fill: (count) => timed(() => sandbox.commands.run(`for i in $(seq ${count}); do mkdir -p src/$((i % 10)); head -c 10000 /dev/urandom >src/$((i % 10))/$i; done`)),
  fork: (count) => firstOutput(() => fork(sandbox), `test $(cat src/*/* | wc -c) = ${count * 10000}`),
  upload: () => upload(sandbox),
  download: () => download(sandbox),
  remove: () => timed(() => sandbox.files.remove("large")),
  "upload-direct": async () => upload(await direct()),
  "download-direct": async () => download(await direct()),
  async populate(count) {
    return timed(async () => {
      await sandbox.commands.run("true");
      for (let made = 1; made < count; made++) await (await Sandbox.create(lease)).commands.run("true");
    });
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, count] = line.split(" ");
  console.log(await steps[name](Number(count)));
}
