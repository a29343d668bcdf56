// What the driver asks of Kubernetes, and of Cordon's own API.
import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export type Pod = { name: string; address: string; url: string };
export type Answer = { status?: string; code?: string; message?: string; replayed?: boolean };
export type Placement = { id: string; gateway?: string; checkpoint_at?: string };

type ListedPod = {
  metadata: { name: string; deletionTimestamp?: string };
  status: { podIP?: string; containerStatuses?: { ready: boolean }[] };
};

export async function run(program: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(program, args)).stdout;
}

export const kubectl = (...args: string[]): Promise<string> => run("kubectl", ...args);
export const inPod = (...command: string[]): Promise<string> => kubectl("exec", "deployment/cordon", "--", ...command);

/** Repeats an attempt until it gives something. Its errors count as "not yet", and the last is told if time runs out. */
export async function until<T>(what: string, attempt: () => Promise<T | false | undefined> | T | false | undefined): Promise<T> {
  let cause: unknown;
  for (const deadline = Date.now() + 150_000; Date.now() < deadline; await sleep(300)) {
    try {
      const result = await attempt();
      if (result) return result;
    } catch (error) {
      cause = error;
    }
  }
  throw new Error(`gave up waiting until ${what}`, { cause });
}

/** Waits until there are three pods and all are ready. */
export function settledPods(): Promise<Pod[]> {
  return until("three pods are ready", async () => {
    const { items } = JSON.parse(await kubectl("get", "pods", "-o", "json")) as { items: ListedPod[] };
    const pods = items.flatMap(({ metadata, status }) => {
      const container = status.containerStatuses?.[0];
      if (metadata.deletionTimestamp || !container?.ready || !status.podIP) return [];
      return { name: metadata.name, address: status.podIP, url: `http://${status.podIP}:7468` };
    });
    return items.length === 3 && pods.length === 3 && pods;
  });
}

/** Finds a pod's gateway among the processes of the cluster's PID namespace. */
export function gatewayProcess(pod: Pod): number {
  for (const name of readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      const isFirst = /^NSpid:\t\d+\t1$/m.test(readFileSync(`/proc/${name}/status`, "utf8"));
      if (isFirst && readFileSync(`/proc/${name}/cmdline`, "utf8").includes(`--peer=[${pod.address}]:`)) return Number(name);
    } catch {
      continue; // it has ended
    }
  }
  throw new Error(`${pod.name} has no gateway`);
}

async function grant(): Promise<string> {
  return (JSON.parse(await inPod("cordon", "grant", "--actor", "driver", "--json")) as { token: string }).token;
}

/** Has the API server issue a fresh token for a service account. */
export async function accountToken(account: string, audience = "cordon"): Promise<string> {
  return (await kubectl("create", "token", account, "--audience", audience)).trim();
}

export const token = await grant();
export const service = `http://${await kubectl("get", "service", "cordon", "-o", "jsonpath={.spec.clusterIP}")}:7468`;

/** Each request has a connection of its own, so that the Service spreads them. */
function request(url: string, body?: object, bearer = token): Promise<Response> {
  const headers = { Authorization: `Bearer ${bearer}`, Connection: "close" };
  return fetch(url, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(60_000) });
}

/** Calls the contract's tool, with the id as its idempotency key too. */
export async function callTool(url: string, id: string): Promise<Answer> {
  return (await (await request(`${url}/v1/actions`, { tool: "record", args: { id }, idempotency_key: id })).json()) as Answer;
}

export function placements(): Promise<Placement[]> {
  return until("the sandboxes are listed", async () => ((await (await request(`${service}/v1/sandboxes`)).json()) as { sandboxes?: Placement[] }).sandboxes);
}

export function holds(pod: Pod, placement: Placement): boolean {
  return placement.gateway?.startsWith(`${pod.name}-`) ?? false;
}

export async function metric(pod: Pod, bearer: string, name: string): Promise<number> {
  const text = await (await request(`${pod.url}/metrics`, undefined, bearer)).text();
  return Number(new RegExp(`^${name} (.+)$`, "m").exec(text)?.[1]);
}
