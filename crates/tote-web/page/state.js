// The one state from which every screen is drawn, and what outlasts the tab.

/** @import { Chat, Dialog, OpenChat, State } from "./types.js" */

/** Longer than a double tap. */
const REST_MS = 700;

export const randomId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(16);

/** @type {() => Dialog} */
export const newDialog = () => ({ values: {}, problem: null, isBusy: false, isSent: false, note: null, requestId: randomId() });

/** @type {State} */
export const state = {
  connection: "fine",
  listProblem: null,
  getsNotices: false,
  chats: null,
  machines: null,
  agents: null,
  open: null,
  place: "",
  dialog: newDialog(),
  toast: null,
};

let draw = () => {};

/** @type {(drawing: () => void) => void} */
export function drawWith(drawing) {
  draw = drawing;
}

/**
 * Changes a part of the state, and draws the page again.
 * @type {<Part extends object>(part: Part, changes?: Partial<Part>) => void}
 */
export function update(part, changes = {}) {
  Object.assign(part, changes);
  draw();
}

/**
 * What this tab has kept comes first, so that another tab cannot take its draft.
 * @type {(key: string) => any}
 */
export const recall = (key) => JSON.parse(sessionStorage.getItem(key) ?? localStorage.getItem(key) ?? "null");

/** @type {(key: string, value: unknown) => void} */
export function keep(key, value) {
  for (const storage of [sessionStorage, localStorage]) {
    if (value) storage.setItem(key, JSON.stringify(value));
    else storage.removeItem(key);
  }
}

/**
 * A listing knows of a machine that has gone silent before the chat's own request does.
 * @type {(open: OpenChat) => Chat | undefined}
 */
export function chatOf(open) {
  const listed = state.chats?.find((chat) => chat.id === open.id);
  const isUnreachable = listed?.status === "unreachable" || open.view?.chat.status === "unreachable";
  return isUnreachable ? (listed ?? open.view?.chat) : (open.view?.chat ?? listed);
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let resting;

/** @type {(open: OpenChat) => void} */
export function rest(open) {
  if (open !== state.open) return;
  clearTimeout(resting);
  resting = setTimeout(() => update(open, { isResting: false }), REST_MS);
  update(open, { isResting: true });
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let fading;

/** @type {(text: string) => void} */
export function toast(text) {
  clearTimeout(fading);
  fading = setTimeout(() => update(state, { toast: null }), 4000 + text.length * 50);
  update(state, { toast: text });
}

/** @type {(ms: number) => Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
