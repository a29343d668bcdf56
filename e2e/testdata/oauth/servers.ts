// Serves oidc-provider on port 7501, and on 7502 a server of the MCP SDK that takes only that provider's tokens for itself.
// Whoever comes to sign in is let in. The first access token of a sign-in lasts two seconds, and refresh tokens rotate.
import { appendFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { createRequire } from "node:module";

type Token = { aud: string; destroy(): Promise<void> };
type Context = { body: Record<string, string>; oidc: { params: { grant_type: string } } };
type Provider = {
  callback(): (request: IncomingMessage, response: ServerResponse) => void;
  on(event: string, listener: (context: Context) => void): void;
  interactionDetails(request: IncomingMessage, response: ServerResponse): Promise<{ params: { client_id: string } }>;
  interactionFinished(request: IncomingMessage, response: ServerResponse, result: object): Promise<void>;
  AccessToken: { find(value: string): Promise<Token | undefined> };
  Grant: new (owner: object) => { addOIDCScope(scope: string): void; addResourceScope(resource: string, scope: string): void; save(): Promise<string> };
};

const load = createRequire(process.argv[2] + "/");
const { McpServer } = load("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = load("@modelcontextprotocol/sdk/server/streamableHttp.js");
const issuer = "http://127.0.0.1:7501";
const resource = "http://127.0.0.1:7502/mcp";

const provider: Provider = new (load("oidc-provider").default)(issuer, {
  clients: [{
    client_id: "known", client_secret: "made-up-client-secret", application_type: "native",
    redirect_uris: ["http://127.0.0.1:7503/callback"], grant_types: ["authorization_code", "refresh_token"],
  }],
  features: {
    devInteractions: { enabled: false }, registration: { enabled: true }, revocation: { enabled: true },
    resourceIndicators: { enabled: true, getResourceServerInfo: (_: Context, audience: string) => ({ scope: "notes", audience }) },
  },
  rotateRefreshToken: true,
  ttl: { AccessToken: (context: Context) => (context.oidc.params.grant_type === "refresh_token" ? 3600 : 2) },
});

let latest = "";
provider.on("grant.success", ({ body, oidc }) => {
  latest = body.access_token;
  appendFileSync("tokens", `${body.access_token}\n${body.refresh_token}\n`);
  appendFileSync("grants", oidc.params.grant_type + "\n");
});
provider.on("grant.error", () => appendFileSync("grants", "refused\n"));
provider.on("grant.revoked", () => appendFileSync("grants", "revoked\n"));

async function authorise(request: IncomingMessage, response: ServerResponse): Promise<void> {
  if (request.url === "/withdraw") {
    await (await provider.AccessToken.find(latest))?.destroy();
    response.end();
  } else if (request.url?.startsWith("/interaction/")) {
    const grant = new provider.Grant({ accountId: "ann", clientId: (await provider.interactionDetails(request, response)).params.client_id });
    grant.addOIDCScope("offline_access");
    grant.addResourceScope(resource, "notes");
    await provider.interactionFinished(request, response, { login: { accountId: "ann" }, consent: { grantId: await grant.save() } });
  } else {
    provider.callback()(request, response);
  }
}

async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const sent = request.headers.authorization?.replace("Bearer ", "") ?? "none";
  if (request.url === "/metadata") {
    response.end(JSON.stringify({ resource, authorization_servers: [issuer], scopes_supported: ["notes"] }));
  } else if ((await provider.AccessToken.find(sent))?.aud !== resource) {
    response.writeHead(401, { "WWW-Authenticate": 'Bearer resource_metadata="http://127.0.0.1:7502/metadata"' }).end();
  } else {
    const server = new McpServer({ name: "notes", version: "1" });
    server.registerTool("whoami", { annotations: { readOnlyHint: true } }, () => ({ content: [{ type: "text", text: "ann holds " + sent }] }));
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    await server.connect(transport);
    await transport.handleRequest(request, response);
  }
}

createServer((request, response) => void authorise(request, response)).listen(7501, "127.0.0.1");
createServer((request, response) => void serve(request, response)).listen(7502, "127.0.0.1");
