// What has changed in the chat's folder, by file.

import { loadChanges } from "./follow.js";
import { button, diff } from "./parts.js";
import { update } from "./state.js";
import { h } from "./vendor/preact.js";

/** @import { OpenChat, Review } from "./types.js" */
/** @typedef {{path: string, note: string, lines: string[]}} File */

const MAX_LINES_SHOWN = 3000;
const MAX_FILES_SHOWN = 500;

/**
 * git writes an unusual path in quotes, with each byte of a special character in octal.
 * @type {(path: string) => string}
 */
function unquoted(path) {
  /** @type {(run: string) => string} */
  const decode = (run) => new TextDecoder().decode(Uint8Array.from(run.split("\\").slice(1), (byte) => parseInt(byte, 8)));
  return path.replace(/^"|"$/g, "").replace(/(\\[0-7]{3})+|\\(["\\])/g, (run, _, sign) => sign ?? decode(run));
}

/** @type {(section: string) => File} */
function fileOf(section) {
  const lines = section.trimEnd().split("\n");
  const start = lines.findIndex((line) => line.startsWith("@@"));
  const [head, body] = start < 0 ? [lines, []] : [lines.slice(0, start), lines.slice(start)];
  /** @type {(words: string) => string | undefined} */
  const after = (words) => head.find((line) => line.startsWith(words))?.slice(words.length);
  // Unless it was renamed, the first line has the same path twice.
  const path = unquoted(after("rename to ") ?? head[0].slice((head[0].length + 1) / 2).replace("b/", ""));
  const from = after("rename from ");
  const note = after("new file") ? "added" : after("deleted file") ? "deleted" : from ? `was ${unquoted(from)}` : "";
  return { path, note: [note, after("Binary files") && "binary", after("new mode ") && `mode ${after("new mode 100") ?? "changed"}`].filter(Boolean).join(", "), lines: body };
}

/** @type {WeakMap<Review, File[]>} */
const parsed = new WeakMap();

/** @type {(review: Review) => File[]} */
function filesOf(review) {
  const known = parsed.get(review);
  if (known) return known;
  const files = `\n${review.patch ?? ""}`.split("\ndiff --git ").slice(1).map(fileOf);
  const paths = new Set(files.map((file) => file.path));
  const unread = review.files.filter(({ path, added, change }) => added === null && change === "changed" && !paths.has(path));
  const all = [...files, ...unread.map(({ path }) => ({ path, note: "too large to compare", lines: [] }))];
  parsed.set(review, all);
  return all;
}

/** @param {{open: OpenChat, file: File}} props */
function FileChange({ open, file: { path, note, lines } }) {
  /** @type {(sign: string) => number} */
  const count = (sign) => lines.filter((line) => line.startsWith(sign)).length;
  const isUnfolded = open.unfolded.has(path);
  const toggle = () => {
    if (!open.unfolded.delete(path)) open.unfolded.add(path);
    update(open);
  };
  return h(
    "div",
    { class: "file" },
    h(
      "button",
      { "aria-expanded": isUnfolded, onClick: toggle },
      h("code", {}, path),
      h("small", {}, note),
      lines.length > 0 && [h("span", { class: "added" }, `+${count("+")}`), h("span", { class: "removed" }, `−${count("-")}`)],
    ),
    isUnfolded && lines.length > 0 && diff(lines.slice(0, MAX_LINES_SHOWN)),
    isUnfolded && lines.length > MAX_LINES_SHOWN && h("p", { class: "notice" }, `${lines.length - MAX_LINES_SHOWN} more lines are not shown.`),
  );
}

/** @param {{open: OpenChat}} props */
export function Changes({ open }) {
  const { value: review, problem } = open.changes;
  const refresh = button("Refresh", () => loadChanges(open));
  if (!review) return h("div", { class: "pane" }, h("p", { class: "empty" }, problem ?? "Loading…"), problem && refresh);
  const files = filesOf(review);
  const summary = [review.branch, files.length ? `${files.length} changed` : "No file has changed"];
  return h(
    "div",
    { id: "changes" },
    h("div", { class: "named" }, h("b", {}, summary.filter(Boolean).join(" · ")), refresh),
    h("p", { class: "notice" }, review.since),
    review.commits.map(({ id, subject }) => h("p", { class: "commit" }, h("code", {}, id), " ", subject)),
    files.slice(0, MAX_FILES_SHOWN).map((file) => h(FileChange, { open, file })),
    (review.patchIsCut || files.length > MAX_FILES_SHOWN) && h("p", { class: "notice warning" }, "There is more than the page can show."),
  );
}
