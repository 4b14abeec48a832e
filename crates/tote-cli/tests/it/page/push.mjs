// A stand-in push service, with another implementation's decryption. The machine trusts its certificate.
import assert from "node:assert/strict";
import { createECDH, createPublicKey, randomBytes, verify } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import ece from "http_ece";
import { click, context, leave, page, see, sh, tote, url } from "./person.mjs";

const [key, cert] = ["key", "cert"].map((name) => readFileSync(`${process.env.HOME}/${name}.pem`));
const service = createServer({ key, cert }, async (request, response) => {
  const body = Buffer.concat(await request.toArray());
  if (request.url !== "/slow") response.writeHead(request.url === "/gone" ? 410 : 201).end();
  service.emit(request.url, request.headers, body);
}).listen(0, "127.0.0.1");
await once(service, "listening");
const origin = `https://127.0.0.1:${service.address().port}`;
const [browserKey, auth] = [createECDH("prime256v1"), randomBytes(16)];
const keys = { p256dh: browserKey.generateKeys("base64url"), auth: auth.toString("base64url") };
const subscribe = async (endpoint) => (await page.request.post(`${url}api/push_subscribe`, { data: { endpoint, keys } })).json();

// The browser's own push service is out of reach, so only its answer is played.
await context.grantPermissions(["notifications"]);
await context.addInitScript((subscription) => {
  globalThis.PushManager.prototype.subscribe = async ({ applicationServerKey }) => {
    globalThis.serverKey = applicationServerKey;
    return { toJSON: () => subscription };
  };
}, { endpoint: `${origin}/phone`, keys });
await page.goto(url);
await click("Notify me");
await see("nav", "Notices on");
assert.match((await subscribe("http://127.0.0.1:9/plain")).error.message, /https/);
for (const path of ["gone", "slow"]) await subscribe(`${origin}/${path}`);

/** Ends a turn that nobody watches, and gives what the phone gets. */
async function ring(words) {
  const pushed = once(service, "/phone");
  sh(`tote send c --no-wait 'say: ${words}'`);
  const [headers, body] = await pushed;
  return [headers, ece.decrypt(body, { version: "aes128gcm", privateKey: browserKey, authSecret: auth }).toString()];
}

let goneCalls = 0;
service.on("/gone", () => goneCalls++);
sh("tote daemon restart");
const [headers, notice] = await ring("all is well");
const chat = tote("show c").id;
assert.deepEqual(JSON.parse(notice), { chat, title: "c has finished", body: "all is well" });

const [, signed, signature, serverKey] = headers.authorization.match(/^vapid t=(.*)\.(.*), k=(.*)$/);
assert.equal(serverKey, await page.evaluate("serverKey"));
const point = Buffer.from(serverKey, "base64url");
const [x, y] = [point.subarray(1, 33), point.subarray(33)].map((half) => half.toString("base64url"));
const publicKey = createPublicKey({ format: "jwk", key: { kty: "EC", crv: "P-256", x, y } });
assert.ok(verify("sha256", Buffer.from(signed), { key: publicKey, dsaEncoding: "ieee-p1363" }, Buffer.from(signature, "base64url")));
assert.equal(JSON.parse(Buffer.from(signed.split(".")[1], "base64url")).aud, origin);

// The service worker shows it, and a tap opens the chat.
const devtools = await context.newCDPSession(page);
const registered = new Promise((resolve) => devtools.on("ServiceWorker.workerRegistrationUpdated", ({ registrations: [first] }) => first && resolve(first)));
await devtools.send("ServiceWorker.enable");
await page.evaluate("navigator.serviceWorker.ready.then(() => {})");
const message = { origin: new URL(url).origin, registrationId: (await registered).registrationId, data: notice };
const worker = context.serviceWorkers()[0] ?? (await context.waitForEvent("serviceworker"));
const shown = () => worker.evaluate("registration.getNotifications().then((all) => all.map(({ title, body }) => `${title}: ${body}`))");
// The browser does not say whether a played push arrived, and one that comes too early is dropped.
for (let looks = 0; (await shown()).length === 0; looks++) {
  if (looks % 20 === 0) await devtools.send("ServiceWorker.deliverPushMessage", message);
  await page.waitForTimeout(200);
}
assert.deepEqual([...new Set(await shown())], ["c has finished: all is well"]);
await worker.evaluate(`registration.getNotifications().then(([notification]) => {
  const tap = new NotificationEvent("notificationclick", { notification });
  tap.waitUntil = (work) => work.catch(() => {});
  dispatchEvent(tap);
})`);
await see(".reply", "all is well");
await click("All chats");

// A subscription that is gone is called no more, and the chat's words can be kept out.
sh("sed -i.old '1s/^/notify_text = false\\n/' \"$TOTE_HOME/config.toml\"; tote daemon restart");
assert.equal(JSON.parse((await ring("a secret"))[1]).body, "");
assert.equal(goneCalls, 1);

await leave();
service.closeAllConnections();
service.close();
