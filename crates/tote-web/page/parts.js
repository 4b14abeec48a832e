// Small things that several screens draw.

import { acting } from "./daemon.js";
import { rest, state, update } from "./state.js";
import { h } from "./vendor/preact.js";

/** @import { Chat, OpenChat } from "./types.js" */
/** @import { VNode } from "./vendor/preact.js" */

/** @type {(label: string, work: () => Promise<unknown>, more?: object) => VNode<any>} */
export const button = (label, work, more = {}) => h("button", { type: "button", onClick: acting(work), ...more }, label);

/**
 * A button for what cannot be undone. It takes no tap just after another, or after its target has changed.
 * @type {(open: OpenChat, label: string, work: () => Promise<unknown>, more?: object) => VNode<any>}
 */
export function carefulButton(open, label, work, more = {}) {
  const restAndWork = () => {
    rest(open);
    return work();
  };
  return button(label, restAndWork, open.isResting ? { ...more, disabled: true } : more);
}

/**
 * Its machine is none that this one can dial, so only a copy is here.
 * @type {(chat: Chat | undefined) => boolean}
 */
export const hasLeft = (chat) => chat?.status === "unreachable" && chat.machine === "here";

/** @type {(chat: Chat) => VNode<any> | null} */
export const whereabouts = (chat) => (chat.whereabouts ? h("p", { class: chat.isSafeToLeave ? "notice where" : "notice where warning" }, chat.whereabouts) : null);

/** @type {(chat: Chat) => VNode<any>} */
export function badge(chat) {
  const failed = chat.status === "idle" && chat.lastOutcome === "failed";
  const status = hasLeft(chat) && !chat.replica ? "moved" : failed && !chat.replica ? "failed" : chat.state;
  return h("span", { class: `badge ${status}` }, status.replace("_", " "));
}

/** @type {(machine: string) => string} */
export const onMachine = (machine) => (machine === "here" ? "here" : `on ${machine}`);

/** @type {(event: Event) => string} */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.currentTarget).value;

/** @type {Record<string, string>} */
const SIGNS = { "+": "added", "-": "removed", "@": "quiet" };

/** @type {(lines: string[]) => VNode<any>} */
export const diff = (lines) => h("pre", { class: "diff" }, lines.map((line) => h("div", { class: SIGNS[line[0]] }, line || " ")));

/** Below the header, so that it covers neither the name nor a control. */
export const Toast = () =>
  state.toast && h("p", { class: "banner toast", role: "alert", onClick: () => update(state, { toast: null }) }, state.toast);
