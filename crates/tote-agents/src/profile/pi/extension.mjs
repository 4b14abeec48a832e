// Joins Pi's own UI to tote: events go to the spool as hooks' would, and prompts come from files.

import { appendFileSync, existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { isatty } from "node:tty";

const POLL_MS = 30;
const MAX_TOOL_OUTPUT = 65536;
const ENDING_SIGNALS = ["SIGTERM", "SIGHUP"];

/** @param {import("@earendil-works/pi-coding-agent").ExtensionAPI} pi */
export default function tote(pi) {
  const paneDir = process.env.TOTE_SPOOL;
  if (!paneDir) return;
  const inbox = join(paneDir, "inbox");
  /** @type {ReturnType<typeof setInterval> | undefined} */
  let polling;
  /** @type {string | undefined} */
  let failure;
  let signalled = false;
  const onSignal = () => (signalled = true);
  // Pi then aborts its tools and its turn as it does for Esc, though nobody stopped them.
  const isBeingEnded = () => signalled || !isatty(0);

  /** @type {(name: string, fields?: object) => void} */
  const tell = (name, fields) => {
    const line = JSON.stringify({ hook_event_name: name, ...fields }, (_, value) =>
      typeof value === "string" ? value.toWellFormed() : value,
    );
    if (existsSync(paneDir)) appendFileSync(join(paneDir, "spool"), `\n${line}\n`);
  };

  /** @type {(blocks: readonly {type: string, text?: string}[]) => string} */
  const textOf = (blocks) => blocks.map((block) => block.text ?? "").join("");

  pi.on("session_start", (_, context) => {
    const session = context.sessionManager;
    const resumed = session.getEntries().some((entry) => entry.type === "message");
    tell("SessionStart", { session_id: session.getSessionId(), source: resumed ? "resume" : "new" });
    for (const signal of ENDING_SIGNALS) process.once(signal, onSignal);
    clearInterval(polling);
    polling = setInterval(() => {
      for (const name of existsSync(inbox) ? readdirSync(inbox).sort() : []) {
        const { kind, text } = JSON.parse(readFileSync(join(inbox, name), "utf8"));
        rmSync(join(inbox, name));
        if (kind === "abort") context.abort();
        else pi.sendUserMessage(text, { deliverAs: "steer" });
      }
    }, POLL_MS).unref();
  });
  pi.on("session_shutdown", () => {
    for (const signal of ENDING_SIGNALS) process.off(signal, onSignal);
    clearInterval(polling);
  });

  pi.on("input", ({ text }) => tell("UserPromptSubmit", { prompt: text }));
  pi.on("before_agent_start", () => {
    const file = join(paneDir, "notes");
    if (!existsSync(file)) return;
    const notes = readFileSync(file, "utf8");
    rmSync(file, { force: true });
    tell("NotesTaken", { notes });
    return { message: { customType: "tote", content: notes, display: false } };
  });
  pi.on("message_end", ({ message }) => {
    if (message.role !== "assistant") return;
    failure = message.stopReason === "error" ? (message.errorMessage ?? "") : undefined;
    tell("Said", { text: textOf(message.content) });
    if (message.stopReason === "length") tell("CutOff");
  });
  pi.on("tool_execution_start", ({ toolCallId, toolName, args }) =>
    tell("PreToolUse", { tool_use_id: toolCallId, tool_name: toolName, tool_input: args }),
  );
  pi.on("tool_execution_end", ({ toolCallId, result, isError }) => {
    if (isError && isBeingEnded()) return;
    tell(isError ? "PostToolUseFailure" : "PostToolUse", {
      tool_use_id: toolCallId,
      tool_response: textOf(result?.content ?? []).slice(0, MAX_TOOL_OUTPUT),
    });
  });
  pi.on("model_select", ({ model, source }) => {
    if (source !== "restore") tell("PostModelSwitch", { source: "command", to_model: `${model.provider}/${model.id}` });
  });
  pi.on("session_before_compact", () => tell("PreCompact"));
  pi.on("session_compact", () => tell("PostCompact"));
  pi.on("session_compact_failed", () => tell("PostCompact"));
  pi.on("ui_prompt_start", () => tell("Dialog", { open: true }));
  pi.on("ui_prompt_end", () => tell("Dialog", { open: false }));
  pi.on("agent_settled", ({ aborted }) => {
    if (aborted && isBeingEnded()) return;
    if (aborted) tell("Interrupted");
    else if (failure === undefined) tell("Stop");
    else tell("StopFailure", { last_assistant_message: failure, error: "provider" });
    failure = undefined;
  });
}
