// Calls to the daemon, and the few ways in which the page makes elements.

/**
 * @typedef {{id: string, title: string, form?: object}} Request
 * @typedef {{id: string, name: string, agent: string, machine: string, cwd: string, status: string,
 *   policy: string, model: string | null, mode: string | null, turn: string | null, queue: string[],
 *   held: string[], pending: Request[], waitingFor: string | null, lastOutcome: string | null,
 *   resumeAt: string | null, replica: boolean, standbyInWords?: string | null}} Chat
 * @typedef {[value: string, label: string][]} Choices
 */

/** The daemon answered, and said no. Any other error is the network's. */
export class Refusal extends Error {}

/** @type {(method: string, params?: object, signal?: AbortSignal) => Promise<any>} */
export async function call(method, params = {}, signal) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(`api/${method}`, { method: "POST", headers, body: JSON.stringify(params), signal });
  if (response.status === 413) throw new Refusal("That is too large to send; put it in a file in the chat's folder.");
  if (!response.ok) throw new Error("This address does not work now; `tote web` prints the current one.");
  const { result, error } = await response.json();
  if (error) throw new Refusal([error.message, ...(error.files ?? []), error.hint].filter(Boolean).join("\n"));
  return result;
}

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Strings among the children become text, never markup.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {object} properties
 * @param {(Node | string | false | null)[]} children
 */
export function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children.filter((child) => child !== false && child !== null));
  return made;
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let fading;

/** @type {(text: string, tone?: string) => void} */
export function toast(text, tone = "") {
  Object.assign(byId("toast"), { textContent: text, className: tone, hidden: false });
  clearTimeout(fading);
  fading = setTimeout(() => (byId("toast").hidden = true), 3000 + text.length * 50);
}

/** @type {(work: () => Promise<unknown>) => (event?: Event) => void} */
export const acting = (work) => (event) => {
  event?.preventDefault();
  work().catch((/** @type {Error} */ error) => toast(error.message, "error"));
};

/** @type {(label: string, work: () => Promise<unknown>, className?: string) => HTMLButtonElement} */
export const button = (label, work, className = "") =>
  element("button", { type: "button", className, onclick: acting(work) }, label);

/** @type {(choices: Choices, chosen?: string | null) => HTMLSelectElement} */
export const select = (choices, chosen) =>
  element("select", {}, ...choices.map(([value, label]) => new Option(label, value, false, value === chosen)));

/** @type {WeakMap<HTMLElement, string>} */
const drawnFrom = new WeakMap();

/**
 * Draws again only if `data` has changed, so that nothing is replaced under a finger.
 * @type {(place: HTMLElement, data: unknown, draw: () => Node[]) => void}
 */
export function redraw(place, data, draw) {
  if (drawnFrom.get(place) === JSON.stringify(data)) return;
  drawnFrom.set(place, JSON.stringify(data));
  place.replaceChildren(...draw());
}

/** @type {(chat: Chat) => HTMLElement} */
export function badge(chat) {
  const failed = chat.status === "idle" && chat.lastOutcome === "failed";
  const status = chat.replica ? "replica" : failed ? "failed" : chat.status;
  return element("span", { className: `badge ${status}` }, status.replace("_", " "));
}

/** @type {(ms: number) => Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
