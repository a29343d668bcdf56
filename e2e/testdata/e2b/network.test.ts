import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get, type IncomingMessage } from "node:http";
import type { LookupFunction } from "node:net";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { ALL_TRAFFIC, type Sandbox, SandboxError } from "e2b";
import { WebSocket } from "ws";
import { create, eventually, fails, output } from "./sandbox.ts";

/** Stands in for a wildcard name in DNS. */
const lookup: LookupFunction = (_name, _options, done) => done(null, [{ address: "127.0.0.1", family: 4 }]);

async function visit(url: string, headers: Record<string, string> = {}): Promise<string> {
  const [response] = (await once(get(url, { headers, lookup }), "response")) as [IncomingMessage];
  return `${response.statusCode} ${await text(response)}`;
}

/** Answers with the path, and any token that reached it. It answers a WebSocket's first message in capitals. */
const server = `
import base64, hashlib, http.server
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        key = self.headers["Sec-WebSocket-Key"]
        if not key:
            body = (self.path + self.headers.get("E2b-Traffic-Access-Token", "")).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(body), body))
            return
        accept = base64.b64encode(hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
        self.wfile.write(b"HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\nSec-WebSocket-Accept: %s\\r\\n\\r\\n" % accept)
        size, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        self.wfile.write(bytes([129, size]) + bytes(b ^ mask[i % 4] for i, b in enumerate(self.rfile.read(size))).upper())
http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
`;

async function serve(sandbox: Sandbox): Promise<string> {
  await sandbox.files.write("server.py", server);
  await sandbox.commands.run("python3 server.py", { background: true });
  return sandbox.getHost(8000);
}

test("everywhere: a port answers HTTP and WebSockets, behind a token", async (t) => {
  const sandbox = await create(t);
  const host = await serve(sandbox);
  const headers = { "e2b-traffic-access-token": sandbox.trafficAccessToken ?? "" };
  await eventually("the port answers", async () => (await visit(`http://${host}/v1/sandboxes?a=b`, headers)) === "200 /v1/sandboxes?a=b");
  assert.equal(await visit(`${process.env.E2B_SANDBOX_URL}/page`, { ...headers, "E2b-Sandbox-Id": sandbox.sandboxId, "E2b-Sandbox-Port": "8000" }), "200 /page");
  assert.match(await visit(`http://${host}/`), /^40[13] /);
  assert.match(await visit(`http://${host}/`, { "e2b-traffic-access-token": (await create(t)).trafficAccessToken ?? "" }), /^40[13] /);
  assert.match(await visit(`http://${sandbox.getHost(8001)}/`, headers), /^502 /);

  const socket = new WebSocket(`ws://${host}/`, { headers, lookup });
  await once(socket, "open");
  socket.send("hello");
  assert.equal(String((await once(socket, "message"))[0]), "HELLO");
  socket.terminate();
});

test("a port is public if its sandbox says so", async (t) => {
  const host = await serve(await create(t, { network: { allowPublicTraffic: true } }));
  await eventually("the port answers", async () => (await visit(`http://${host}/page`)) === "200 /page");
});

test("the network can be narrowed, and not widened", async (t) => {
  // The contract allows one.example.test and two.example.test, and pins all three names to this server.
  const heard: string[] = [];
  const far = createServer((request, response) => {
    heard.push(request.headers.host ?? "");
    response.end();
  }).listen(9000, "127.0.0.1");
  t.after(() => far.close());
  const reached = async (sandbox: Sandbox): Promise<string> => {
    await output(sandbox, "for name in one two three; do curl -s http://$name.example.test:9000; done; true");
    return heard.splice(0).map((host) => host.split(".")[0]).join(" ");
  };
  const sandbox = await create(t);
  assert.equal(await reached(sandbox), "one two");
  await sandbox.updateNetwork({ allowOut: ["one.example.test"], denyOut: [ALL_TRAFFIC] });
  assert.equal(await reached(sandbox), "one");
  await fails(sandbox.updateNetwork({ allowOut: ["three.example.test"], denyOut: [ALL_TRAFFIC] }), SandboxError, /three/);
  await sandbox.pause();
  assert.equal(await reached(await sandbox.connect()), "one");
  await sandbox.updateNetwork({ allowInternetAccess: false });
  assert.equal(await reached(sandbox), "");
  assert.equal(await reached(await create(t, { allowInternetAccess: false })), "");
  assert.equal(await reached(await create(t, { network: { allowOut: ["two.example.test"], denyOut: [ALL_TRAFFIC] } })), "two");
});
