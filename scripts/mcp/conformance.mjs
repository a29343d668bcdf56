// Runs each of scenarios.txt against the Cordon on a loopback port, and fails unless exactly the
// expected checks do. The suite sends no token, so a proxy adds one and changes nothing else.
import { execFile, execFileSync } from "node:child_process";
import fs from "node:fs";
import http from "node:http";

const port = Number(process.argv[2]);
const { token } = JSON.parse(execFileSync("cordon", ["grant", "--actor", "suite", "--json"]));
const proxy = http.createServer((request, response) => {
  const headers = [...request.rawHeaders, "Authorization", `Bearer ${token}`];
  const onward = http.request({ host: "127.0.0.1", port, method: request.method, path: request.url, headers }, (answer) => {
    answer.pipe(response.writeHead(answer.statusCode, answer.rawHeaders));
  });
  request.pipe(onward.on("error", () => response.destroy()));
  response.on("close", () => response.writableFinished || onward.destroy());
});
await new Promise((listening) => proxy.listen(0, "127.0.0.1", listening));

async function attempt(line) {
  const [names, why] = line.split(/: (.*)/);
  const [revision, scenario, ...expected] = names.split(" ");
  const out = fs.mkdtempSync(`${process.env.HOME}/result-`);
  const args = ["server", "--url", `http://127.0.0.1:${proxy.address().port}/mcp`, "--scenario", scenario, "--spec-version", revision, "-o", out];
  const said = await new Promise((ended) => execFile("conformance", args, (_, stdout, stderr) => ended(stdout + stderr)));
  const checks = fs.globSync(`${out}/**/checks.json`).flatMap((file) => JSON.parse(fs.readFileSync(file)));
  const failed = checks.filter((check) => check.status === "FAILURE");
  const passed = checks.filter((check) => check.status === "SUCCESS").length;
  const faults = [
    ...failed.filter((check) => !expected.includes(check.id)).map((check) => `${check.id}: ${check.errorMessage}`),
    ...expected.filter((id) => !failed.some((check) => check.id === id)).map((id) => `${id} was expected to fail, and did not`),
    ...(passed + failed.length === 0 ? [`no check ran: ${said}`] : []),
  ];
  console.log(`${faults.length ? "FAILED" : why ? "expected failure" : "ok"}: ${revision} ${scenario} (${passed} of ${passed + failed.length})`);
  for (const fault of faults) {
    console.log(`  ${fault}`);
    process.exitCode = 1;
  }
}

const lines = fs.readFileSync(new URL("scenarios.txt", import.meta.url), "utf8").split("\n").filter((line) => /^\d/.test(line));
const worker = async () => {
  while (lines.length) await attempt(lines.shift());
};
await Promise.all([worker(), worker()]);
process.exit();
