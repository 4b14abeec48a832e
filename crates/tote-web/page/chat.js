// The open chat: its header, and one of its transcript, its changes and its screen.

import { Changes } from "./changes.js";
import { Composer, Queue } from "./composer.js";
import { mayBeTakenBack } from "./dialogs.js";
import { waitsAtScreen } from "./follow.js";
import { MoveCard } from "./move.js";
import { badge, button, hasLeft, onMachine, Toast, whereabouts } from "./parts.js";
import { RequestCard } from "./request.js";
import { Screen } from "./screen.js";
import { chatOf, keep, recall, state, update } from "./state.js";
import { Transcript } from "./transcript.js";
import { Fragment, h } from "./vendor/preact.js";

/** @import { Chat, OpenChat, View } from "./types.js" */

const GONE = {
  deleted: "This chat has been deleted.",
  unknown: "This machine knows no such chat. It may be on another one, or have been deleted.",
};

/** @type {(chat: Chat | undefined) => boolean} */
const canAct = (chat) => Boolean(chat) && !mayBeTakenBack(chat) && !chat?.replica && !hasLeft(chat);

/** @param {{open: OpenChat, chat: Chat | undefined}} props */
function Header({ open, chat }) {
  const usage = open.view?.usage;
  const tokens = usage && `${Math.ceil(usage[0] / 1000)}k/${Math.round(usage[1] / 1000)}k tokens`;
  const facts = chat ? [!hasLeft(chat) && onMachine(chat.machine), chat.model ?? chat.agent, chat.mode, tokens, chat.used] : [];
  return h(
    "header",
    {},
    h("a", { id: "back", href: "#", "aria-label": "All chats" }, "‹"),
    h(
      "div",
      { id: "title" },
      h("div", { class: "named" }, h("b", {}, chat?.name ?? (open.gone ? "No chat" : "…")), chat && badge(chat)),
      h("small", {}, facts.filter(Boolean).join(" · ")),
    ),
    mayBeTakenBack(chat) && h("a", { class: "button", href: `#${open.id}/take-back` }, "Go on here"),
    canAct(chat) && h("a", { class: "button", href: `#${open.id}/move` }, "Move"),
    canAct(chat) && h("a", { class: "button", href: `#${open.id}/settings`, "aria-label": "Settings" }, "⋯"),
  );
}

/** @param {{open: OpenChat, chat: Chat}} props */
function Tabs({ open, chat }) {
  const tabs = [["", "Chat"], ["changes", "Changes"], ...(chat.host === "terminal" ? [["screen", "Screen"]] : [])];
  const current = tabs.some(([place]) => place === state.place) ? state.place : "";
  // In place of the address, so that Back leaves the chat.
  /** @type {(place: string) => void} */
  const show = (place) => location.replace(`#${open.id}/${place}`);
  const [other, ...more] = state.chats?.filter(({ id, status }) => status === "waiting" && id !== open.id) ?? [];
  return h(
    "div",
    { class: "tabs" },
    tabs.map(([place, label]) => h("button", { "aria-pressed": place === current, onClick: () => show(place) }, label)),
    other && h("a", { class: "waits", href: more.length ? "#" : `#${other.id}` }, more.length ? `${more.length + 1} others wait` : `${other.name} waits`),
  );
}

/** @param {{plan: View["plan"]}} props */
function Plan({ plan }) {
  const next = plan.findIndex(([, status]) => status !== "completed");
  if (next < 0) return null;
  const summary = h("summary", {}, `Step ${next + 1} of ${plan.length}: ${plan[next][0]}`);
  return h("details", { id: "plan" }, summary, h("ol", {}, plan.map(([step, status]) => h("li", { class: status }, step))));
}

/** @param {{open: OpenChat}} props */
function Account({ open }) {
  const { account } = open;
  const key = `account ${open.id}`;
  const name = account && `${account.since} ${open.view?.chat.turn}`;
  if (!account || recall(key) === name) return null;
  const dismiss = async () => {
    keep(key, name);
    update(open);
  };
  const title = `Since you wrote, ${new Date(account.since).toLocaleString([], { weekday: "short", hour: "numeric", minute: "2-digit" })}`;
  return h(
    "section",
    { id: "account", class: "card" },
    h("div", { class: "named" }, h("b", {}, title), button("✕", dismiss, { "aria-label": "Close the account" })),
    h("div", { class: "body" }, account.lines.map((line) => h("p", {}, line))),
  );
}

/** @param {{open: OpenChat, chat: Chat}} props */
function Trouble({ open, chat }) {
  const wayOn = chat.limitReached && h("a", { class: "button primary", href: `#${open.id}/settings` }, "Raise the limit");
  return h("div", { id: "trouble", class: "named", role: "status" }, h("span", { class: "notice warning" }, chat.trouble), wayOn);
}

/** @type {(open: OpenChat, chat: Chat | undefined) => string | null} */
function trouble(open, chat) {
  if (chat?.takesPrompts) return null;
  if (chat?.replica) return `This is a replica. The chat runs on ${chat.machine}.`;
  if (hasLeft(chat)) return "This chat has moved to another machine. Here is how it was when it left.";
  if (chat?.status === "unreachable") return `${chat.machine} cannot be reached, so this may be out of date. Still trying.`;
  if (chat?.status === "in_doubt") return "It is not known yet which machine has this chat. That settles once they can talk.";
  return open.problem;
}

/** @param {{open: OpenChat, chat: Chat | undefined}} props */
function Conversation({ open, chat }) {
  const view = chat?.status === "unreachable" ? null : open.view;
  const request = view?.chat.pending[0];
  return h(
    Fragment,
    {},
    h(Transcript, { open }),
    h(
      "footer",
      {},
      !request && h(Account, { open }),
      view?.chat.trouble && h(Trouble, { open, chat: view.chat }),
      h(MoveCard, { open }),
      view && h(Plan, { plan: view.plan }),
      view && h(Queue, { open, chat: view.chat }),
      request && h(RequestCard, { key: request.id, open, view, request }),
      waitsAtScreen(view?.chat) && h("section", { class: "card asks" }, h(Screen, { open })),
      (chat?.takesPrompts || !(chat?.replica || hasLeft(chat))) && h(Composer, { open, turn: view?.chat.turn ?? null }),
    ),
  );
}

/** @param {{open: OpenChat}} props */
export function ChatScreen({ open }) {
  if (open.gone) {
    return h("main", {}, h(Header, { open, chat: undefined }), h("p", { class: "empty", role: "alert" }, GONE[open.gone]));
  }
  const chat = chatOf(open);
  // A cover changes with no record, so the list has the later word.
  const listed = state.chats?.find(({ id }) => id === open.id);
  const problem = trouble(open, chat);
  /** @type {Record<string, () => import("./vendor/preact.js").VNode<any>>} */
  const places = {
    changes: () => h(Changes, { open }),
    screen: () => h("div", { class: "pane" }, h(Screen, { open })),
  };
  return h(
    "main",
    {},
    h(Header, { open, chat }),
    listed && whereabouts(listed),
    chat && h(Tabs, { open, chat }),
    problem && h("p", { class: "banner warning", role: "status" }, problem),
    h(Toast, {}),
    Object.hasOwn(places, state.place) ? places[state.place]() : h(Conversation, { open, chat }),
  );
}
