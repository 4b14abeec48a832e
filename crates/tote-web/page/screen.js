// A terminal chat's pane, with its dialog's options as buttons, and the keys that others need.

import { acting, call } from "./daemon.js";
import { button, carefulButton, valueOf } from "./parts.js";
import { update } from "./state.js";
import { Fragment, h } from "./vendor/preact.js";

/** @import { OpenChat } from "./types.js" */

/** Each label with tmux's name for the key. */
const KEYS = [["←", "Left"], ["↑", "Up"], ["↓", "Down"], ["→", "Right"], ["Tab", "Tab"], ["⌫", "BSpace"]];

/** Keys go one after another, so that an Enter cannot overtake the arrow before it. */
let lastPress = Promise.resolve();

/** @param {{open: OpenChat}} props */
export function Screen({ open }) {
  const { value, problem } = open.screen;
  const chat = open.view?.chat;
  // The lines of a draft can look like options that have no numbers.
  const options = (value?.options ?? []).filter((label) => chat?.status === "waiting" || /^\d+\. /.test(label));

  /** @type {(method: string, input: object) => Promise<void>} */
  const inTurn = (method, input) => {
    const pressing = lastPress.then(() => call(method, { chat: open.id, ...input }));
    // After a key that was lost, those already waiting would act on the wrong line.
    pressing.catch(() => (lastPress = Promise.resolve()));
    return (lastPress = pressing);
  };
  /** @type {(key: string) => Promise<void>} */
  const press = (key) => inTurn("keys", { keys: [key] });
  /** @type {(label: string) => Promise<void>} */
  const choose = (label) => inTurn("choose", { label, request: chat?.pending[0]?.id });

  /** A dialog ignores a pasted number, and would then take Enter for its first option. */
  const type = async () => {
    const text = open.typed;
    if (!text) return;
    const option = options.find((label) => label.startsWith(`${text.trim()}. `));
    update(open, { typed: "" });
    await (option ? choose(option) : inTurn("keys", { text })).catch((error) => {
      update(open, { typed: text });
      throw error;
    });
  };
  const enter = async () => {
    const wasForTheDialog = Boolean(open.typed) && options.length > 0;
    await type();
    if (!wasForTheDialog) await press("Enter");
  };

  return h(
    Fragment,
    {},
    h("pre", { class: "body screen" }, value?.text.trim() ? value.text.replace(/^\n+/, "") : (problem ?? "Loading…")),
    options.length > 0 && h("div", { class: "options" }, options.map((label) => carefulButton(open, label, () => choose(label)))),
    h(
      "div",
      { class: "keys" },
      KEYS.map(([label, key]) => button(label, () => press(key), { "aria-label": key })),
      carefulButton(open, "Esc", () => press("Escape")),
      carefulButton(open, "Enter", enter, { class: "primary" }),
    ),
    h(
      "form",
      { class: "keys", onSubmit: acting(type) },
      h("input", { "aria-label": "Text to type", autocapitalize: "off", value: open.typed, onInput: (event) => update(open, { typed: valueOf(event) }) }),
      h("button", { disabled: !open.typed }, "Type"),
    ),
  );
}
