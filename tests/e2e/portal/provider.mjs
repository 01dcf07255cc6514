// An OpenID Connect provider on loopback: node provider.mjs INSTALL_DIR PORT REDIRECT_URI
// A login is "NAME GROUP...", and needs no password. Its pages are our own, since the stock ones load fonts.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";

const [installed, port, redirect] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${installed}/`).resolve("oidc-provider"));
const scope = "openid profile email";
const page = (body) => `<!doctype html><link rel="icon" href="data:,"><title>Provider</title><main>${body}</main>`;
const confirm = (form) => (ctx, fields) => (ctx.body = page(`${fields}<button form="${form}">Continue</button>`));

const provider = new Provider(`http://localhost:${port}`, {
  clients: [
    { client_id: "portal", client_secret: "portal secret+:%", redirect_uris: [redirect] },
    {
      client_id: "cli",
      token_endpoint_auth_method: "none",
      grant_types: ["urn:ietf:params:oauth:grant-type:device_code"],
      response_types: [],
    },
  ],
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  pkce: { required: () => true },
  claims: { profile: ["groups"], email: ["email"] },
  conformIdTokenClaims: false,
  findAccount(_, accountId) {
    const [name, ...groups] = accountId.split(" ");
    return { accountId, claims: () => ({ sub: accountId, email: `${name}@example.com`, groups }) };
  },
  renderError: (ctx, error) => (ctx.body = JSON.stringify(error)),
  features: {
    devInteractions: { enabled: false },
    deviceFlow: {
      enabled: true,
      userCodeInputSource: confirm("op.deviceInputForm"),
      userCodeConfirmSource: confirm("op.deviceConfirmForm"),
      successSource: (ctx) => (ctx.body = page("The device is signed in")),
    },
  },
});

async function interact(request, response) {
  const { params, session } = await provider.interactionDetails(request, response);
  const accountId = session?.accountId ?? new URLSearchParams(await text(request)).get("login");
  if (accountId === null) {
    response.setHeader("Content-Type", "text/html");
    return response.end(page('<form method="post"><label for="l">Login</label><input id="l" name="login"><button>Log in</button></form>'));
  }
  if (accountId === "") return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(scope);
  await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
createServer((request, response) => (request.url.startsWith("/interaction/") ? interact : serve)(request, response))
  .listen(Number(port), "127.0.0.1");
process.stdin.on("end", () => process.exit()).resume();
