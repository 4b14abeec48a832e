// A terminal chat's pane, with the keys that its dialogs need.

import { acting, call } from "./daemon.js";
import { button, carefulButton, valueOf } from "./parts.js";
import { update } from "./state.js";
import { Fragment, h } from "./vendor/preact.js";

/** @import { OpenChat } from "./types.js" */

/** Each label with tmux's name for the key. */
const ARROWS = [["←", "Left"], ["↑", "Up"], ["↓", "Down"], ["→", "Right"], ["Tab", "Tab"]];

/** Keys go one after another, so that an Enter cannot overtake the arrow before it. */
let lastPress = Promise.resolve();

/** @param {{open: OpenChat}} props */
export function Screen({ open }) {
  /** @type {(input: object) => Promise<void>} */
  const press = (input) => {
    const pressing = lastPress.then(() => call("keys", { chat: open.id, ...input }));
    // After a key that was lost, those already waiting would act on the wrong line.
    pressing.catch(() => (lastPress = Promise.resolve()));
    return (lastPress = pressing);
  };
  const type = async () => {
    await press({ text: open.typed });
    update(open, { typed: "" });
  };
  const { value, problem } = open.screen;
  return h(
    Fragment,
    {},
    h("pre", { class: "body screen" }, value?.trim() ? value.replace(/^\n+/, "") : (problem ?? "Loading…")),
    h(
      "div",
      { class: "keys" },
      ARROWS.map(([label, key]) => button(label, () => press({ keys: [key] }), { "aria-label": key })),
      carefulButton(open, "Esc", () => press({ keys: ["Escape"] })),
      carefulButton(open, "Enter", () => press({ keys: ["Enter"] }), { class: "primary" }),
    ),
    h(
      "form",
      { class: "keys", onSubmit: acting(type) },
      h("input", { "aria-label": "Text to type", autocapitalize: "off", value: open.typed, onInput: (event) => update(open, { typed: valueOf(event) }) }),
      h("button", { disabled: !open.typed }, "Type"),
    ),
  );
}
