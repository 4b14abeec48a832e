// Writing to the agent, and the prompts that wait. A draft is kept until the daemon has it.

import { acting, call, Refusal } from "./daemon.js";
import { button, carefulButton, valueOf } from "./parts.js";
import { keep, randomId, recall, state, toast, update } from "./state.js";
import { h } from "./vendor/preact.js";

/** @import { Attachment, Chat, OpenChat, Queued } from "./types.js" */

const MAX_FILES_BYTES = 16 << 20;

/** @type {(open: OpenChat, draft: OpenChat["draft"]) => void} */
function setDraft(open, draft) {
  keep(`draft ${open.id}`, (draft.text || draft.sent) && draft);
  // A slow call may end after its chat was left and opened again.
  update(state.open?.id === open.id ? state.open : open, { draft });
}

/**
 * The person may have written on while `sent` was on its way.
 * @type {(draft: string, sent: string) => string}
 */
function unsentPart(draft, sent) {
  const rest = draft.slice(sent.length);
  return draft.startsWith(sent) && /^(\s|$)/.test(rest) ? rest.trimStart() : draft;
}

/**
 * The id of an earlier try goes with its text, or the same words would later be taken for that try.
 * @type {(open: OpenChat, text: string) => void}
 */
function write(open, text) {
  const { sent } = open.draft;
  setDraft(open, { text, sent: sent?.text === text.trim() ? sent : undefined });
}

/** @type {(open: OpenChat, steer: boolean) => Promise<void>} */
async function send(open, steer) {
  const [{ text, sent: earlier }, { files }] = [open.draft, open];
  if (open.isSending || !(text.trim() || files.length)) return;
  // The id is kept with the text, so that sending again after a lost answer runs it once.
  const promptId = earlier?.text === text.trim() ? earlier.promptId : randomId();
  setDraft(open, { text, sent: { promptId, text: text.trim() } });
  update(open, { isSending: true });
  try {
    const sent = await call("send", { chat: open.id, text: text.trim() ? text : "See the attached.", files, steer, promptId });
    setDraft(open, { text: unsentPart(recall(`draft ${open.id}`)?.text ?? "", text) });
    if (sent.chatId !== open.id && state.open === open) location.replace(`#${sent.chatId}`);
    update(open, { files: open.files.filter((file) => !files.includes(file)), isFollowing: true });
    if (sent.steered === false) toast("It could not enter a running turn, so it goes first in the queue.");
  } finally {
    update(open, { isSending: false });
  }
}

/** @type {(file: File) => Promise<Attachment>} */
async function read(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  if (typeof reader.result !== "string") throw new Error(`${file.name} could not be read.`);
  return { name: file.name, mimeType: file.type || "application/octet-stream", data: reader.result.split(",")[1] };
}

/** @type {(open: OpenChat, input: HTMLInputElement) => Promise<void>} */
async function attach(open, input) {
  const chosen = [...(input.files ?? [])];
  input.value = "";
  const sizes = [...chosen.map((file) => file.size), ...open.files.map((file) => file.data.length * 0.75)];
  if (sizes.reduce((sum, size) => sum + size, 0) > MAX_FILES_BYTES) throw new Error("A prompt's files may have 16 MiB together.");
  update(open, { files: [...open.files, ...(await Promise.all(chosen.map(read)))] });
  setDraft(open, { text: open.draft.text });
}

/** @type {(open: OpenChat, event: KeyboardEvent) => void} */
function onKey(open, event) {
  const hasKeyboard = matchMedia("(pointer: fine)").matches;
  if (event.key === "Enter" && hasKeyboard && !event.shiftKey && !event.isComposing) acting(() => send(open, false))(event);
  if (event.key === "ArrowUp" && !open.draft.text) {
    const prompts = [...open.items].filter(([, item]) => item.kind === "prompt").sort(([a], [b]) => a - b);
    setDraft(open, { text: prompts.at(-1)?.[1].text ?? "" });
  }
}

/** @param {{open: OpenChat, turn: string | null}} props */
export function Composer({ open, turn }) {
  const files = open.files.map((file) =>
    button(`${file.name} ✕`, async () => update(open, { files: open.files.filter((other) => other !== file) })),
  );
  /** @type {(event: Event) => void} */
  const onChange = (event) => acting(() => attach(open, /** @type {HTMLInputElement} */ (event.target)))();
  return h(
    "form",
    { id: "composer", class: turn ? "running" : "", onSubmit: acting(() => send(open, false)) },
    files.length > 0 && h("div", { class: "files" }, files),
    h("textarea", {
      rows: 1,
      "aria-label": "Prompt",
      placeholder: "Write to the agent",
      value: open.draft.text,
      onInput: (/** @type {Event} */ event) => write(open, valueOf(event)),
      onKeyDown: (/** @type {KeyboardEvent} */ event) => onKey(open, event),
    }),
    h("label", { class: "button attach" }, "+", h("input", { type: "file", multiple: true, "aria-label": "Attach a photo or file", onChange })),
    turn && carefulButton(open, "Stop", () => call("stop", { chat: open.id, turn })),
    turn && button("Steer", () => send(open, true), { disabled: open.isSending }),
    h("button", { class: "primary", disabled: open.isSending }, open.isSending ? "Sending…" : turn ? "Queue" : "Send"),
  );
}

/**
 * The text is in the draft before it leaves the queue, so that no failure can lose it.
 * @type {(open: OpenChat, prompt: Queued) => Promise<void>}
 */
async function edit(open, prompt) {
  const before = open.draft;
  setDraft(open, { text: [before.text, prompt.text].filter(Boolean).join("\n") });
  await call("queue", { chat: open.id, edit: { remove: prompt.promptId } }).catch((error) => {
    if (error instanceof Refusal && error.code !== "unreachable") setDraft(open, before);
    throw error;
  });
}

/** @param {{open: OpenChat, chat: Chat}} props */
export function Queue({ open, chat }) {
  if (open.queue.length === 0) return null;
  /** @type {(edit: unknown) => () => Promise<unknown>} */
  const change = (edit) => () => call("queue", { chat: open.id, edit });
  const rows = open.queue.map((prompt) =>
    h(
      "p",
      { key: prompt.promptId },
      h("span", {}, prompt.promptId.includes("~resume-") ? "The rest of the interrupted turn" : prompt.text),
      carefulButton(open, "First", change({ top: prompt.promptId })),
      prompt.whole && carefulButton(open, "Edit", () => edit(open, prompt)),
      carefulButton(open, "Remove", change({ remove: prompt.promptId })),
    ),
  );
  const when = chat.resumeAt ? `, going on at ${new Date(chat.resumeAt).toLocaleString()}` : "";
  return h(
    "details",
    { id: "queue" },
    h("summary", {}, `${rows.length} queued${chat.held.length ? ", held" : when}`),
    h("div", { class: "body" }, chat.held.length > 0 && carefulButton(open, "Release the held prompts", change("resume")), rows),
  );
}
