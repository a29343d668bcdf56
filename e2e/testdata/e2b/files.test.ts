import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { FileNotFoundError, type FilesystemEvent, InvalidArgumentError, SandboxError } from "e2b";
import { create, eventually, fails, output } from "./sandbox.ts";

test("everywhere: any bytes are written and read, in each form", async (t) => {
  const sandbox = await create(t);
  const { files } = sandbox;
  const bytes = new Uint8Array(randomBytes(3 << 20));
  const blob = new Blob([bytes]);
  assert.deepEqual(await files.write("a/form", bytes.buffer), { name: "form", type: "file", path: "/home/user/a/form", metadata: undefined });
  await files.write("~/a/stream", blob.stream());
  await files.write("/home/user/a/packed", blob, { gzip: true });
  assert.equal(await output(sandbox, "cd /home/user/a; cmp form stream && cmp form packed && wc -c <form"), `${bytes.length}`);
  for (const read of [
    await files.read("a/form", { format: "bytes" }),
    await files.read("a/form", { format: "bytes", gzip: true }),
    new Uint8Array(await (await files.read("a/form", { format: "blob" })).arrayBuffer()),
    new Uint8Array(await new Response(await files.read("a/form", { format: "stream" })).arrayBuffer()),
  ]) {
    assert.equal(Buffer.compare(read, bytes), 0);
  }
  const several = [{ path: 'b/a "é" & c', data: "é" }, { path: "b/empty", data: "" }];
  assert.deepEqual((await files.writeFiles(several)).map((f) => f.path), several.map((f) => `/home/user/${f.path}`));
  assert.deepEqual(await Promise.all(several.map((f) => files.read(f.path))), ["é", ""]);
});

test("folders are made, listed, moved and removed", async (t) => {
  const sandbox = await create(t);
  const { files } = sandbox;
  assert.deepEqual([await files.makeDir("a/b"), await files.makeDir("a/b")], [true, false]);
  await files.write("a/b/f", "abc", { metadata: { Kind: "note" } });
  await output(sandbox, "chmod 640 a/b/f; ln -s b/f a/link");
  assert.deepEqual((await files.list("a")).map((e) => [e.name, e.type, e.symlinkTarget]), [["b", "dir", undefined], ["link", "file", "/home/user/a/b/f"]]);
  assert.equal((await files.list("a", { depth: 2 })).length, 3);
  assert.equal((await files.rename("a/b/f", "/tmp/g")).path, "/tmp/g");
  const { size, mode, permissions, owner, metadata, modifiedTime } = await files.getInfo("/tmp/g");
  assert.deepEqual([size, mode, permissions, owner, metadata], [3, 0o640, "-rw-r-----", "user", { kind: "note" }]);
  assert.ok(Math.abs(Date.now() - Number(modifiedTime)) < 600_000);
  await files.remove("a");
  assert.deepEqual([await files.exists("a"), await files.exists("/tmp/g")], [false, true]);
});

test("a file that cannot be had says why", async (t) => {
  const { files } = await create(t);
  for (const call of [() => files.read("none"), () => files.list("none"), () => files.getInfo("none"), () => files.rename("none", "x"), () => files.watchDir("none", () => {})]) {
    await fails(call(), FileNotFoundError, /none/);
  }
  await fails(files.read("/tmp"), InvalidArgumentError, /directory/);
  await fails(files.write("/tmp", new Blob([new Uint8Array(8 << 20)])), InvalidArgumentError, /directory/);
  await fails(files.write("/usr/x", ""), SandboxError, /\/usr\/x/);
  await fails(files.write("x", "", { user: "root" }), InvalidArgumentError, /user: root/);
  assert.equal(await files.exists("x"), false);
});

test("everywhere: a folder is watched", async (t) => {
  const sandbox = await create(t);
  await sandbox.files.makeDir("w/deep");
  const seen: FilesystemEvent[] = [];
  const watcher = await sandbox.files.watchDir("w", (event) => void seen.push(event), { recursive: true, includeEntry: true });
  await sandbox.files.write("w/deep/f", "abc");
  await eventually("it sees the write", () => seen.length >= 2);
  await output(sandbox, "chmod 600 w/deep/f; mv w/deep/f w/g; rm w/g");
  await eventually("it sees the rest", () => seen.some((e) => e.type === "remove"));
  await watcher.stop();
  assert.deepEqual(seen.map((e) => `${e.type} ${e.name}`), ["create deep/f", "write deep/f", "chmod deep/f", "rename deep/f", "create g", "remove g"]);
  assert.equal(seen[1].entry?.size, 3);
});

test("a signed URL serves one file, one way, for a time", async (t) => {
  const sandbox = await create(t);
  const upload = async (url: string, text: string): Promise<number> => {
    const body = new FormData();
    body.append("file", new Blob([text]), "ignored");
    return (await fetch(url, { method: "POST", body })).status;
  };
  assert.equal(await upload(await sandbox.uploadUrl("a b", { useSignatureExpiration: 60 }), "signed"), 200);
  await sandbox.files.write("other", "private");
  const url = await sandbox.downloadUrl("a b");
  assert.equal(await upload(url, "forged"), 401);
  assert.equal(await (await fetch(url)).text(), "signed");
  assert.equal((await fetch(url.replace("a+b", "other"))).status, 401);
  assert.equal((await fetch(await sandbox.downloadUrl("a b", { useSignatureExpiration: -10 }))).status, 401);
});
