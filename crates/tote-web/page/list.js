// The list of chats, by machine and folder.

import { NoticesSwitch } from "./notices.js";
import { badge, Toast, whereabouts } from "./parts.js";
import { state } from "./state.js";
import { Fragment, h } from "./vendor/preact.js";

/** @import { Chat } from "./types.js" */

/** @param {{chat: Chat, before: Chat | undefined}} props */
function Entry({ chat, before }) {
  const sameMachine = before?.machine === chat.machine;
  const queued = chat.queue.length > 0 && `${chat.queue.length} queued`;
  const usual = [chat.agent, queued, chat.used].filter(Boolean).join(" · ");
  return h(
    Fragment,
    {},
    !sameMachine && h("h2", {}, chat.machine),
    !(sameMachine && before.cwd === chat.cwd) && h("h3", {}, chat.folder ?? chat.cwd),
    h(
      "a",
      { href: `#${chat.id}`, class: state.open?.id === chat.id ? "open" : "" },
      h("div", { class: "named" }, h("b", {}, chat.name), badge(chat)),
      h("small", {}, chat.pending[0]?.title ?? chat.waitingFor ?? chat.trouble ?? usual),
      whereabouts(chat),
    ),
  );
}

export function List() {
  const { chats } = state;
  const entries = chats?.map((chat, at) => h(Entry, { key: chat.id, chat, before: chats[at - 1] }));
  return h(
    "nav",
    {},
    h("header", {}, h("img", { src: "icon.svg", alt: "" }), h("h1", {}, "tote"), h(NoticesSwitch, {}), h("a", { class: "button primary", href: "#/new" }, "New chat")),
    !state.open && h(Toast, {}),
    h("div", { id: "chats" }, entries?.length ? entries : h("p", { class: "empty" }, chats ? "No chats yet." : "Loading…")),
  );
}
