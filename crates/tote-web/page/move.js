// The card for the chat's latest move: how far it has come, or how it ended and the ways on.

import { call, Refusal, withoutFlags } from "./daemon.js";
import { button, carefulButton } from "./parts.js";
import { chatOf, keep, recall, toast, update } from "./state.js";
import { h } from "./vendor/preact.js";

/** @import { Failure, LastMove, OpenChat } from "./types.js" */

/** @type {Record<string, string>} */
const PHASES = {
  checking: "checking both machines",
  copying: "copying while the agent works",
  setting_up: "setting the folder up there",
  waiting_for_safe_point: "waiting for a good moment to pause",
  paused: "sending the last changes",
  starting_agent: "starting the agent there",
};

/**
 * Each with what it adds to the request.
 * @type {(failure: Failure, to: string) => [label: string, more: object][]}
 */
function waysOn({ code, hint }, to) {
  /** @type {[offered: unknown, label: string, more: object][]} */
  const ways = [
    [code === "conflict", "Merge them", { onConflict: "merge" }],
    [code === "conflict", "Keep the chat's", { onConflict: "source" }],
    [code === "conflict", to === "here" ? "Keep this machine's" : `Keep ${to}'s`, { onConflict: "target" }],
    [code === "accident", "Keep those files, and move", { onConflict: "target" }],
    [code === "accident", "Lose them too, and move", { yes: true }],
    [hint?.includes("--trust"), "Trust them and move", { trust: true }],
    [hint?.includes("--anyway"), "Move anyway", { anyway: true }],
    [code === "conflict" || /--(no-sync|trust)/.test(hint ?? ""), "Move without its files", { noSync: true }],
    [code !== "in_doubt", "Try again", {}],
  ];
  return ways.filter(([offered]) => offered).map(([, label, more]) => [label, more]);
}

/**
 * A choice holds for the files that the card named, so the move is first tried as it was.
 * @type {(request: object, more: object, shown: string[]) => Promise<void>}
 */
async function goOn(request, more, shown) {
  if ("onConflict" in more || "yes" in more || "trust" in more) {
    const transferId = await call("move", request);
    try {
      while (!(await call("move_progress", { transferId })).moved);
      return;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (error.files.join("\n") !== shown.join("\n")) return toast("Other files are concerned by now. Look at them, and choose again.");
    }
  }
  await call("move", { ...request, ...more });
}

/** @type {(to: string) => string} */
const towards = (to) => (to === "here" ? "here" : `to ${to}`);

/** @param {{open: OpenChat}} props */
export function MoveCard({ open }) {
  if (!open.move || recall(`move ${open.id}`) === open.move.transferId) return null;
  const { transferId, request, progress, error } = open.move;
  const dismiss = async () => {
    keep(`move ${open.id}`, transferId);
    update(open);
  };
  /** @type {(title: string, lines: string[], files?: string[], ways?: [string, object][]) => import("./vendor/preact.js").VNode<any>} */
  const ended = (title, lines, files = [], ways = []) =>
    h(
      "section",
      { id: "move", class: "card" },
      h(
        "div",
        { class: "body" },
        h("b", {}, title),
        lines.map(withoutFlags).filter(Boolean).map((line) => h("p", {}, line)),
        files.length > 0 && h("pre", {}, files.join("\n")),
      ),
      h(
        "div",
        { class: "buttons" },
        ways.map(([label, more]) => carefulButton(open, label, () => goOn(request, more, files))),
        error?.message.includes("another chat called") && h("a", { class: "button", href: `#${open.id}/settings` }, "Rename"),
        button("Dismiss", dismiss),
      ),
    );

  if (error) {
    const title = error.code === "in_doubt" ? "The move is in doubt" : `It did not move ${towards(request.to)}`;
    return ended(title, [error.message, error.hint ?? ""], error.files, waysOn(error, request.to));
  }
  const { phase, starting, bytesDone, bytesTotal, moved } = /** @type {NonNullable<LastMove["progress"]>} */ (progress);
  if (moved) {
    const title = `Moved ${towards(request.to)}${moved.stalled ? ", but its turn is not at work" : ""}`;
    // The transcript tells of one that went well.
    const lost = [...moved.rewound.map((branch) => `commits on ${branch}`), ...moved.deleted];
    const lines = lost.length > 0 ? [...moved.warnings, "It took these away, and `tote undo` brings them back:"] : moved.warnings;
    return lines.length > 0 ? ended(title, lines, lost) : null;
  }
  const share = phase === "copying" && bytesTotal ? `, ${Math.floor((100 * bytesDone) / bytesTotal)}%` : "";
  const words = h("span", { class: "notice move" }, `Moving ${towards(request.to)}: ${starting ?? PHASES[phase]}${share}`);
  const ways = phase === "waiting_for_safe_point" && [
    // A move to where the chat is calls the waiting one off.
    carefulButton(open, "Call off", () => call("move", { chat: open.id, to: chatOf(open)?.machine })),
    carefulButton(open, "Now", () => call("move", { ...request, interrupt: "now" })),
  ];
  return h("div", { id: "move", class: "named" }, words, ways);
}
