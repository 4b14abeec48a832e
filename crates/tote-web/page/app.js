// The list of chats, and which of them is open.

import { follow } from "./chat.js";
import { newChat } from "./dialogs.js";
import { acting, badge, byId, call, element, redraw, sleep } from "./shared.js";

/** @import { Chat } from "./shared.js" */

const LIST_EVERY_MS = 1500;
const LIST_WAIT_MS = 15000;

/** @type {Chat[]} */
let chats = [];

/** @type {(chat: Chat, before: Chat | undefined) => Node[]} */
function entry(chat, before) {
  const sameMachine = before?.machine === chat.machine;
  const detail = chat.pending[0]?.title ?? chat.waitingFor ?? chat.agent + (chat.queue.length ? `, ${chat.queue.length} queued` : "");
  const link = element(
    "a",
    { href: `#${chat.id}`, className: location.hash === `#${chat.id}` ? "open" : "" },
    element("b", {}, chat.name),
    badge(chat),
    element("small", {}, [detail, chat.standbyInWords].filter(Boolean).join(" · ")),
  );
  return [
    ...(sameMachine ? [] : [element("h2", {}, chat.machine)]),
    ...(sameMachine && before.cwd === chat.cwd ? [] : [element("h3", { title: chat.cwd }, `${chat.cwd.split("/").pop()}/`)]),
    link,
  ];
}

function drawList() {
  const waiting = chats.filter((chat) => chat.status === "waiting").length;
  document.title = waiting ? `(${waiting}) tote` : "tote";
  redraw(byId("chats"), [chats, location.hash], () =>
    chats.length ? chats.flatMap((chat, at) => entry(chat, chats[at - 1])) : [element("p", {}, "No chats yet.")],
  );
}

function route() {
  document.body.classList.toggle("in-chat", location.hash.length > 1);
  drawList();
  follow(location.hash.slice(1));
}

byId("new").onclick = acting(() => newChat(chats.find((chat) => chat.machine === "here")?.cwd ?? "~"));
byId("toast").onclick = () => (byId("toast").hidden = true);
addEventListener("hashchange", route);
route();

for (;;) {
  const listed = await call("list", {}, AbortSignal.timeout(LIST_WAIT_MS)).catch(() => null);
  document.body.classList.toggle("offline", !listed);
  chats = listed ?? chats;
  drawList();
  await sleep(LIST_EVERY_MS);
}
