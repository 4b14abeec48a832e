#!/usr/bin/env node
// A scripted stand-in for Cursor's UI, with its documented flags and hooks and the faults of other
// UIs: it swallows the first Enter after a paste, and its replies quote its own hints.
import { execSync } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import fs from "node:fs";

const flag = (name) => process.argv.find((_, at) => process.argv[at - 1] === name);
if (process.argv[2] === "status") process.exit(0);
if (flag("--model") === "broken") {
  console.log("Unknown model: broken");
  process.exit(1);
}
const home = `${process.env.HOME}/.cursor`;
const id = flag("--resume") ?? randomUUID();
const folder = `${home}/chats/${createHash("md5").update(flag("--workspace")).digest("hex")}/${id}`;
if (flag("--resume") && !fs.existsSync(folder)) {
  console.log("No such chat");
  process.exit(1);
}

function hook(name, fields) {
  const input = JSON.stringify({ hook_event_name: name, conversation_id: id, ...fields });
  for (const { command } of JSON.parse(fs.readFileSync(`${home}/hooks.json`)).hooks[name]) {
    execSync(command, { input });
  }
}

let [draft, pending, swallow, busy] = ["", "", false, false];
const draw = () => process.stdout.write(`\r\x1b[K→ ${draft ? draft.slice(-40).replaceAll("\n", " ") : "\x1b[2mPlan, build\x1b[0m"}`);

function turn(prompt) {
  hook("beforeSubmitPrompt", { prompt });
  fs.mkdirSync(folder, { recursive: true });
  fs.appendFileSync(`${folder}/store.db`, `${prompt}\n`);
  if (prompt.includes("crash") && !prompt.includes("[tote]")) {
    console.log("\r\nout of cheese");
    process.exit(3);
  }
  busy = prompt.includes("work") && !prompt.includes("[tote] Your last turn");
  if (busy) return hook("preToolUse", { tool_use_id: "t", tool_name: "Shell", tool_input: { command: "make" } });
  const text = prompt.includes("recall") ? fs.readFileSync(`${folder}/store.db`, "utf8") : "ctrl+c to stop, esc to interrupt";
  process.stdout.write("\r\nctrl+c to stop, esc to interrupt\r\n");
  hook("afterAgentResponse", { text });
  hook("stop", { status: "completed" });
}

process.stdin.setRawMode(true).setEncoding("utf8").on("data", (data) => {
  for (pending += data; pending; draw()) {
    if (pending.startsWith("\x1b[200~")) {
      const end = pending.indexOf("\x1b[201~");
      if (end < 0) return;
      [draft, pending, swallow] = [draft + pending.slice(6, end), pending.slice(end + 6), true];
      continue;
    }
    const key = pending[0];
    pending = pending.slice(1);
    if (key === "\x1b" && busy) {
      busy = false;
      hook("stop", { status: "aborted" });
    } else if (key === "\r" && swallow) swallow = false;
    else if (key === "\r" && draft) {
      turn(draft);
      draft = "";
    } else if (key === "\x03") draft = "";
    else if (key >= " ") draft += key;
  }
});
process.stdout.write("\x1b[?2004h");
hook("sessionStart");
draw();
