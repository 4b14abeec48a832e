// The open chat: its transcript, what waits in it, and the composer.

import { moveChat, showSettings } from "./dialogs.js";
import { acting, badge, button, byId, call, element, redraw, Refusal, select, sleep, toast } from "./shared.js";

/**
 * @import { Chat, Choices } from "./shared.js"
 * @typedef {{kind: string, text: string, html: string, tone: string, title: string, status: string,
 *   output: string, diff: string[]}} Item
 * @typedef {{title: string, kind: string, required: boolean, choices: [unknown, string][]}} Field
 * @typedef {{chat: Chat, lastSeq: number, first: number, items: [number, Item][], fields: Field[] | null,
 *   plan: [string, string][], usage: [number, number] | null, choices: {model: Choices, mode: Choices}}} View
 */

const ITEMS_AT_ONCE = 200;
/** The daemon answers within 20 s, so a longer silence is a connection that died in a pocket. */
const ANSWER_WAIT_MS = 30000;
const FRAME_MS = 50;
const RETRY_MS = 1000;

const composer = /** @type {HTMLTextAreaElement} */ (byId("text"));
/** @type {Map<number, HTMLElement>} */
const shown = new Map();
let asking = new AbortController();
let open = { id: "", most: ITEMS_AT_ONCE };
/**
 * The id stays with its text, so that sending again after a lost answer runs it once.
 * @type {{text: string, id: string} | undefined}
 */
let unconfirmed;

/** @type {(id: string, most?: number) => Promise<void>} */
export async function follow(id, most = ITEMS_AT_ONCE) {
  asking.abort();
  const mine = (open = { id, most });
  shown.clear();
  byId("transcript").replaceChildren();
  composer.value = sessionStorage.getItem(id) ?? "";
  /** @type {{after: number, status?: string}} */
  let seen = { after: 0 };
  while (id && open === mine) {
    const attempt = (asking = new AbortController());
    const giveUp = setTimeout(() => attempt.abort(), ANSWER_WAIT_MS);
    try {
      /** @type {View} */
      const view = await call("view", { chat: id, most, ...seen }, attempt.signal);
      seen = { after: view.lastSeq, status: view.chat.status };
      draw(view);
      await sleep(FRAME_MS);
    } catch (error) {
      if (error instanceof Refusal && open === mine) toast(error.message, "error");
      seen = { after: seen.after };
      if (!attempt.signal.aborted) await sleep(RETRY_MS);
    }
    clearTimeout(giveUp);
  }
}

/** @type {(item: Item, before?: HTMLElement) => HTMLElement} */
function drawItem(item, before) {
  if (item.kind === "reply") return element("div", { className: "reply", innerHTML: item.html });
  if (item.kind === "prompt") return element("div", { className: "prompt" }, item.text);
  if (item.kind === "notice") return element("div", { className: `notice ${item.tone}` }, item.text);
  const unfolded = before?.hasAttribute("open") ?? false;
  if (item.kind === "thought") {
    return element("details", { className: "thought", open: unfolded }, element("summary", {}, "Thinking"), item.text);
  }
  /** @type {Record<string, string>} */
  const signs = { "+": "added", "-": "removed", "@": "path" };
  const diff = item.diff.map((line) => element("div", { className: signs[line[0]] ?? "" }, line));
  return element(
    "details",
    { className: `tool ${item.status}`, open: unfolded || diff.length > 0 },
    element("summary", {}, item.title),
    diff.length > 0 ? element("pre", {}, ...diff) : element("pre", {}, item.output || item.title),
  );
}

/** @param {View} view */
function draw(view) {
  const { chat, plan, usage } = view;
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
  for (const [number, item] of view.items) {
    const [before, drawn] = [shown.get(number), drawItem(item, shown.get(number))];
    if (before) before.replaceWith(drawn);
    else byId("transcript").append(drawn);
    shown.set(number, drawn);
  }
  for (const [number, drawn] of shown) {
    if (number < view.first && shown.delete(number)) drawn.remove();
  }
  byId("earlier").hidden = view.first === 0;

  const tokens = usage && `${Math.ceil(usage[0] / 1000)}k/${Math.round(usage[1] / 1000)}k tokens`;
  const facts = [chat.machine === "here" ? "here" : `on ${chat.machine}`, chat.model ?? chat.agent, chat.mode, tokens];
  byId("title").replaceChildren(element("b", {}, chat.name), badge(chat), element("small", {}, facts.filter(Boolean).join(" · ")));
  byId("move").onclick = acting(() => moveChat(chat));
  byId("settings").onclick = acting(() => showSettings(chat, view.choices));
  byId("stop").hidden = byId("steer").hidden = !chat.turn;
  byId("send").textContent = chat.turn ? "Queue" : "Send";
  redraw(byId("plan"), plan, () => drawPlan(plan));
  redraw(byId("request"), chat.pending[0]?.id ?? null, () => drawRequest(chat, view.fields));
  redraw(byId("queue"), [chat.id, chat.queue, chat.held], () => drawQueue(chat));
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

/** @type {(plan: View["plan"]) => Node[]} */
function drawPlan(plan) {
  const next = plan.findIndex(([, status]) => status !== "completed");
  if (next < 0) return [];
  const steps = plan.map(([step, status]) => element("li", { className: status }, step));
  const summary = element("summary", {}, `Step ${next + 1} of ${plan.length}: ${plan[next][0]}`);
  return [element("details", {}, summary, element("ol", {}, ...steps))];
}

/** @type {(chat: Chat) => Node[]} */
function drawQueue(chat) {
  if (chat.queue.length === 0) return [];
  /** @type {(edit?: unknown) => Promise<{promptId: string, text: string, whole: boolean}[]>} */
  const queue = (edit) => call("queue", { chat: chat.id, edit });
  const list = element("div", {}, chat.held.length > 0 && button("Release the held prompts", () => queue("resume")));
  acting(async () => {
    for (const { promptId, text, whole } of await queue()) {
      const remove = () => queue({ remove: promptId });
      const edit = whole && button("Edit", () => remove().then(() => (composer.value += text)));
      const first = button("First", () => queue({ top: promptId }));
      list.append(element("p", {}, element("span", {}, text), first, edit, button("Remove", remove)));
    }
  })();
  const when = chat.resumeAt ? `, going on at ${new Date(chat.resumeAt).toLocaleString()}` : "";
  const summary = element("summary", {}, `${chat.queue.length} queued${chat.held.length ? ", held" : when}`);
  return [element("details", { open: byId("queue").querySelector("[open]") !== null }, summary, list)];
}

/** @type {(chat: Chat, fields: Field[] | null) => Node[]} */
function drawRequest(chat, fields) {
  const [request] = chat.pending;
  if (!request) return [];
  const inputs = (fields ?? []).map(({ kind, required, choices }) => {
    /** @type {Choices} */
    const numbered = choices.map(([, label]) => [label, label]);
    if (choices.length === 0) return element("input", {});
    return Object.assign(select(required || kind === "array" ? numbered : [["", ""], ...numbered]), { multiple: kind === "array" });
  });
  const texts = () =>
    inputs.map((input) => ("selectedOptions" in input ? [...input.selectedOptions].map(({ value }) => value).join("\n") : input.value));
  /** @type {(decision: string, more?: object) => Promise<unknown>} */
  const answer = (decision, more) => call("answer", { chat: chat.id, request: request.id, decision, ...more });
  const buttons = fields
    ? [button("Decline", () => answer("deny")), button("Answer", () => answer("allow", { form: request.form, texts: texts() }), "primary")]
    : [button("Deny", () => answer("deny")), button("Always", () => answer("allow_always")), button("Allow", () => answer("allow"), "primary")];
  const labelled = inputs.map((input, at) => element("label", {}, fields?.[at].title ?? "", input));
  const title = element(fields ? "p" : "pre", {}, request.title);
  return [element("section", {}, title, ...labelled, element("div", { className: "buttons" }, ...buttons))];
}

/** @param {boolean} steer */
async function send(steer) {
  const [chat, text] = [open.id, composer.value];
  if (!text.trim()) return;
  if (unconfirmed?.text !== text) unconfirmed = { text, id: crypto.getRandomValues(new BigUint64Array(1))[0].toString(16) };
  const sent = await call("send", { chat, text, steer, promptId: unconfirmed.id });
  unconfirmed = undefined;
  sessionStorage.removeItem(chat);
  if (open.id === chat) composer.value = composer.value.replace(text, "");
  if (sent.steered === false) toast("It could not enter a running turn, so it goes first in the queue.");
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

byId("composer").onsubmit = acting(() => send(false));
byId("steer").onclick = acting(() => send(true));
byId("stop").onclick = acting(() => call("stop", { chat: open.id }));
byId("earlier").onclick = acting(() => follow(open.id, open.most + ITEMS_AT_ONCE));
composer.oninput = () => sessionStorage.setItem(open.id, composer.value);
composer.onkeydown = (event) => {
  const hasKeyboard = matchMedia("(pointer: fine)").matches;
  if (event.key === "Enter" && hasKeyboard && !event.shiftKey && !event.isComposing) acting(() => send(false))(event);
  if (event.key === "ArrowUp" && !composer.value) {
    composer.value = [...document.querySelectorAll(".prompt")].pop()?.textContent ?? "";
  }
};
// After sleep the request in flight may be dead, and a new one catches up.
document.addEventListener("visibilitychange", () => asking.abort());
addEventListener("online", () => asking.abort());
