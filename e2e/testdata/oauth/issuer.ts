// Serves oidc-provider on port 7511. It gives two clients access tokens, as JWTs for the resource that they name.
import { createRequire } from "node:module";

type Provider = { listen(port: number, host: string): void };

const load = createRequire(process.argv[2] + "/");
const client = (id: string) => ({ client_id: id, client_secret: "made-up", grant_types: ["client_credentials"], redirect_uris: [], response_types: [] });
const provider: Provider = new (load("oidc-provider").default)("http://127.0.0.1:7511", {
  clients: [client("builder"), client("stranger")],
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: { enabled: true, getResourceServerInfo: (_: unknown, audience: string) => ({ scope: "", audience, accessTokenFormat: "jwt" }) },
  },
});
provider.listen(7511, "127.0.0.1");
