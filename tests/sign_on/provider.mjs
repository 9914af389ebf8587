// A real OpenID Connect provider on loopback: node-oidc-provider, with its own pages for development.
// Usage: node provider.mjs PACKAGE FOLDER. FOLDER/settings.json is read for each request, so a test can
// change people, lifetimes and keys. It prints its port.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const [packageFolder, folder] = process.argv.slice(2);
const load = (name) => import(createRequire(`${packageFolder}/`).resolve(name));
const { default: Provider } = await load("oidc-provider");
const { createMemoryAdapter } = await load("oidc-provider/lib/adapters/memory_adapter.js");
const adapter = createMemoryAdapter(); // Its grants outlast a change of keys.
const settings = () => JSON.parse(readFileSync(`${folder}/settings.json`));

function provider(issuer, keys) {
  return new Provider(issuer, {
    adapter,
    jwks: { keys },
    cookies: { keys: ["only for tests"] },
    clients: [
      {
        client_id: "dispatcher",
        application_type: "native", // Any port on loopback matches a registered address.
        token_endpoint_auth_method: "none",
        redirect_uris: ["http://127.0.0.1/callback", "http://127.0.0.1/sign-on/callback"],
        grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
      },
    ],
    claims: { email: ["email", "email_verified"], groups: ["groups"] },
    conformIdTokenClaims: false, // The claims go into the ID token, as with most providers.
    features: { deviceFlow: { enabled: true }, revocation: { enabled: true } },
    ttl: { IdToken: () => settings().lifetime },
    findAccount(context, sub) {
      const claims = settings().people[sub];
      return claims && { accountId: sub, claims: () => ({ sub, ...claims }) };
    },
  }).callback();
}

let signer, handle;
const server = createServer((request, response) => {
  const { keys, down } = settings();
  if (down) return request.socket.destroy();
  if (signer !== keys[0].kid) {
    [signer, handle] = [keys[0].kid, provider(`http://127.0.0.1:${server.address().port}`, keys)];
  }
  handle(request, response);
});
server.listen(0, "127.0.0.1", () => console.log(`port ${server.address().port}`));
