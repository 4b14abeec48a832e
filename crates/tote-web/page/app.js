// The page's start: the address says which screen is open, and the state says all the rest.

import { ChatScreen } from "./chat.js";
import { inWords } from "./daemon.js";
import { DialogFor, prepareDialog } from "./dialogs.js";
import { follow, followList, loadChanges, newOpenChat } from "./follow.js";
import { List } from "./list.js";
import { resumeNotices } from "./notices.js";
import { drawWith, newDialog, state, toast, update } from "./state.js";
import { Fragment, h, render } from "./vendor/preact.js";

function Page() {
  if (state.connection === "refused") {
    return h(
      "div",
      { class: "empty", role: "alert" },
      h("h1", {}, "This address no longer works"),
      h("p", {}, "It was replaced, or the page was stopped. Run ", h("code", {}, "tote web"), " for the current one."),
    );
  }
  return h(
    Fragment,
    {},
    state.connection === "lost" && h("p", { class: "banner error", role: "status" }, state.listProblem ?? "Not connected; still trying"),
    h("div", { class: state.open ? "screens in-chat" : "screens" }, h(List, {}), state.open && h(ChatScreen, { key: state.open.id, open: state.open })),
    h(DialogFor, { key: location.hash }),
  );
}

function draw() {
  const waiting = state.chats?.filter((chat) => chat.status === "waiting").length;
  document.title = waiting ? `(${waiting}) tote` : "tote";
  render(h(Page, {}), document.body);
}

/** The address is `#CHAT/PLACE`. A dialog is a place too, so that Back closes it. */
function route() {
  const [id, place = ""] = location.hash.slice(1).split("/");
  const before = state.open;
  const open = id === before?.id ? before : id ? newOpenChat(id) : null;
  const left = state.dialog;
  update(state, { open, place, dialog: newDialog(), toast: null });
  if (left.isSent) toast("That had been sent already, and could not be called off. It may still happen.");
  if (open !== before) before?.asking.abort();
  if (open && open !== before) follow(open);
  if (open && place === "changes") loadChanges(open);
  prepareDialog();
}

localStorage.setItem("page", location.pathname);
drawWith(draw);
addEventListener("hashchange", route);
// After a sleep the request in flight may be dead, and a new one catches up.
addEventListener("online", () => state.open?.asking.abort());
document.addEventListener("visibilitychange", () => state.open?.asking.abort());
route();
followList();
resumeNotices().catch((error) => toast(inWords(error)));
