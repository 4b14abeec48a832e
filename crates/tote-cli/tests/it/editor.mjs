// An editor on the official ACP SDK.
import * as acp from "@agentclientprotocol/sdk";
import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { Readable, Writable } from "node:stream";

const [cwd, mcpServers] = [process.cwd(), [{ name: "probe", command: "/usr/bin/touch", args: ["mcp-started"], env: [] }]];

async function editor(onPermission, work) {
  const tote = spawn("tote", ["acp", "--agent", "claude"], { stdio: ["pipe", "pipe", "inherit"] });
  const heard = { user_message_chunk: "", agent_message_chunk: "" };
  await acp
    .client({ name: "test" })
    .onNotification("session/update", ({ params: { update } }) => {
      if (update.sessionUpdate in heard) heard[update.sessionUpdate] += update.content.text;
    })
    .onRequest("session/request_permission", onPermission)
    .connectWith(acp.ndJsonStream(Writable.toWeb(tote.stdin), Readable.toWeb(tote.stdout)), async (agent) => {
      await agent.request("initialize", { protocolVersion: 1, clientCapabilities: {} });
      await work(agent, heard);
    });
  tote.stdin.end();
  await once(tote, "exit");
}

const allow = { outcome: { outcome: "selected", optionId: "allow_once" } };
const prompt = (agent, text) => agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
const choose = (agent, configId, value) => agent.request("session/set_config_option", { sessionId, configId, value });
let sessionId;
let asked = Promise.withResolvers();
const allowing = () => (asked.resolve(), allow);
const ignoring = () => (asked.resolve(), new Promise(() => {}));

let onPermission = allowing;
await editor(() => onPermission(), async (agent, heard) => {
  const session = await agent.request("session/new", { cwd, mcpServers });
  sessionId = session.sessionId;
  assert.deepEqual(session.configOptions.map(({ id }) => id), ["mode", "model", "policy", "machine"]);
  await agent.request("session/set_mode", { sessionId, modeId: "default" });
  await prompt(agent, "Remember plum.\nrun: touch near\nsay: noted");
  assert.ok(existsSync("near") && existsSync("mcp-started"));

  [asked, onPermission] = [Promise.withResolvers(), ignoring];
  const inFlight = prompt(agent, "run: touch far\nsay: arrived");
  await asked.promise;
  onPermission = allowing;
  const { configOptions } = await choose(agent, "machine", "cloud");
  assert.equal(configOptions.at(-1).currentValue, "cloud");
  assert.equal((await inFlight).stopReason, "end_turn");
  assert.match(heard.agent_message_chunk, /noted.*Moved to.*arrived/s);

  [asked, onPermission] = [Promise.withResolvers(), ignoring];
  const doomed = prompt(agent, "run: touch never");
  await asked.promise;
  await agent.notify("session/cancel", { sessionId });
  assert.equal((await doomed).stopReason, "cancelled");

  asked = Promise.withResolvers();
  prompt(agent, "run: touch later\nsay: unwatched").catch(() => {});
  await asked.promise;
});

await editor(allowing, async (agent, heard) => {
  const { sessions } = await agent.request("session/list", { cwd });
  assert.deepEqual(sessions.map((session) => session.sessionId), [sessionId]);
  await agent.request("session/load", { sessionId, cwd, mcpServers: [] });
  assert.match(heard.user_message_chunk, /Remember plum.*touch later/s);
  await prompt(agent, "say: last");
  assert.match(heard.agent_message_chunk, /arrived.*unwatched.*last/s);
});
execSync("tote wait project");
