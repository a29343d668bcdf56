// The far end of every effect. It keeps no keys, so whatever is sent twice is counted twice.
import { createServer } from "node:http";

const arrivals = new Map<string, number>();

export const arrived = (id: string): number => arrivals.get(id) ?? 0;
export const doubled = (): string[] => [...arrivals.keys()].filter((id) => arrived(id) > 1);
export const total = (prefix = ""): number => [...arrivals.keys()].filter((id) => id.startsWith(prefix)).length;

/** A shell command that has the effect of that id, and waits for the answer. Without -t, read fails on gVisor 20221219. */
export function effect(id: string): string {
  return `(exec 3<>/dev/tcp/10.244.0.1/7001 && printf 'POST /%s HTTP/1.0\\r\\n\\r\\n' "${id}" >&3 && read -r -t 600 status <&3)`;
}

// A contract may not let a sandbox reach a tool's target, so commands and tools have a port each.
for (const port of [7001, 7002]) {
  const server = createServer((request, response) => {
    const id = (request.url ?? "").slice(1);
    arrivals.set(id, arrived(id) + 1);
    // The delay keeps calls in flight when their pod goes. The first try of a held one is never answered.
    if (!id.startsWith("held-") || arrived(id) > 1) setTimeout(() => response.end("{}"), 200);
  });
  server.listen(port, "10.244.0.1");
}
