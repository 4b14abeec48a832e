// Calls to the daemon, and its answers in words for the page.

import { state, toast, update } from "./state.js";

/** @import { Failure } from "./types.js" */

/** The daemon answers within this even for a machine that hangs, so a longer silence is a dead connection. */
const ANSWER_WAIT_MS = 50000;
const NO_ANSWER = "No answer came. Check the connection, and try again.";

/** The daemon answered, and said no. Any other error is the network's. */
export class Refusal extends Error {
  /** @param {Failure} failure */
  constructor(failure) {
    super([failure.message, ...(failure.files ?? []), withoutFlags(failure.hint ?? "")].filter(Boolean).join("\n"));
    this.code = failure.code;
    this.files = failure.files ?? [];
  }
}

/**
 * The page has controls in place of the command line's flags.
 * @type {(text: string) => string}
 */
export const withoutFlags = (text) =>
  text
    .split("; ")
    .filter((clause) => !/(^|[\s`])--\w|`tote (ls|show|attach|queue|set|stop|wait|log)\b/.test(clause))
    .join("; ");

/** @type {(method: string, params?: object, signal?: AbortSignal) => Promise<any>} */
export async function call(method, params = {}, signal = AbortSignal.timeout(ANSWER_WAIT_MS)) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(params), signal };
  const response = await fetch(`api/${method}`, request).catch(() => null);
  if (response?.status === 404) update(state, { connection: "refused", chats: null, open: null });
  if (response?.status === 413) throw new Refusal({ code: "usage", message: "That is too large to send." });
  const answer = response?.ok ? await response.json().catch(() => null) : null;
  if (!answer) throw new Error(NO_ANSWER);
  if (answer.error) throw new Refusal(answer.error);
  return answer.result;
}

/** @type {(error: unknown) => string} */
export const inWords = (error) => (error instanceof Error ? error.message : NO_ANSWER);

/**
 * A handler for a tap, which tells of its failure.
 * @type {(work: () => Promise<unknown>) => (event?: Event) => void}
 */
export const acting = (work) => (event) => {
  event?.preventDefault();
  work().catch((error) => toast(inWords(error)));
};
