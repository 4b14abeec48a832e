// Keeping the state current: the list, and the open chat for as long as it is open.

import { call, inWords, Refusal } from "./daemon.js";
import { keep, recall, rest, sleep, state, update } from "./state.js";

/** @import { Chat, OpenChat, View } from "./types.js" */

export const ITEMS_AT_ONCE = 200;
const LIST_EVERY_MS = 1500;
/** The daemon waits 5 s for a machine that hangs. */
const LIST_WAIT_MS = 10000;
/** It answers a view within 20 s, or in 30 s that the chat's machine does not. */
const VIEW_WAIT_MS = 40000;
const FRAME_MS = 50;
const RETRY_MS = 1000;
const LOOK_EVERY_MS = 500;

export async function followList() {
  while (state.connection !== "refused") {
    await call("list", {}, AbortSignal.timeout(LIST_WAIT_MS)).then(
      (chats) => update(state, { chats, connection: "fine" }),
      (error) => state.connection !== "refused" && update(state, { connection: "lost", listProblem: error instanceof Refusal ? error.message : null }),
    );
    await sleep(LIST_EVERY_MS);
  }
}

/**
 * The chat that each id last was, for what the person had put into it and not sent.
 * @type {Map<string, OpenChat>}
 */
const visited = new Map();

/** @type {(id: string) => OpenChat} */
export function newOpenChat(id) {
  const { answers = new Map(), files = [] } = visited.get(id) ?? {};
  const open = { ...untouched(id), answers, files };
  visited.get(id)?.items.clear();
  visited.set(id, open);
  return open;
}

/** @type {(id: string) => OpenChat} */
const untouched = (id) => ({
  id,
  view: null,
  items: new Map(),
  most: ITEMS_AT_ONCE,
  asking: new AbortController(),
  problem: null,
  gone: null,
  isFollowing: true,
  isResting: false,
  queue: [],
  answers: new Map(),
  answering: null,
  draft: recall(`draft ${id}`) ?? { text: "" },
  files: [],
  isSending: false,
  move: null,
  changes: {},
  unfolded: new Set(),
  screen: {},
  typed: "",
  account: null,
  readToEnd: null,
});

/** @type {(open: OpenChat) => boolean} */
const isOpen = (open) => state.open === open && !open.gone;

/** @type {(open: OpenChat) => void} */
export function follow(open) {
  followLog(open);
  followMove(open);
  followScreen(open);
}

/** @type {(open: OpenChat) => Promise<void>} */
async function followLog(open) {
  /** @type {{after: number, most: number, status?: string}} */
  let seen = { after: 0, most: open.most };
  while (isOpen(open)) {
    // To the daemon a request is a person who watches, and who needs no notice.
    if (document.hidden) {
      await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
      continue;
    }
    if (seen.most !== open.most) seen = { after: 0, most: open.most };
    const attempt = (open.asking = new AbortController());
    const giveUp = setTimeout(() => attempt.abort(), VIEW_WAIT_MS);
    try {
      /** @type {View} */
      const view = await call("view", { chat: open.id, ...seen }, attempt.signal);
      await take(open, view);
      seen = { ...seen, after: view.lastSeq, status: view.chat.status };
      await sleep(FRAME_MS);
    } catch (error) {
      seen = { after: seen.after, most: seen.most };
      if (error instanceof Refusal) refuse(open, error);
      if (!attempt.signal.aborted) await sleep(RETRY_MS);
    }
    clearTimeout(giveUp);
  }
}

/** @type {(open: OpenChat, refusal: Refusal) => void} */
function refuse(open, refusal) {
  if (refusal.code !== "not_found") return update(open, { problem: refusal.message });
  keep(`draft ${open.id}`, null);
  update(open, { gone: open.view && !open.view.chat.replica ? "deleted" : "unknown", view: null, items: new Map() });
}

/**
 * What a tap on Allow, Stop or Remove would act on.
 * @type {(chat: Chat | undefined) => string}
 */
const targets = (chat) => JSON.stringify([chat?.pending[0]?.id, chat?.turn, chat?.queue]);

/** @type {(open: OpenChat, view: View) => Promise<void>} */
async function take(open, view) {
  const { queue, status } = view.chat;
  const isSame = queue.join() === open.queue.map((prompt) => prompt.promptId).join();
  const canAsk = queue.length > 0 && status !== "unreachable";
  const queued = isSame ? open.queue : canAsk ? await call("queue", { chat: open.id }) : [];
  // So much has come that what is shown does not join up with it. "Show earlier" brings all of that.
  if (view.first > 0 && !open.items.has(view.first - 1)) open.items = new Map([...open.items].filter(([number]) => number >= view.first));
  for (const [number, item] of view.items) open.items.set(number, item);
  const before = open.view?.chat;
  if (targets(before) !== targets(view.chat)) rest(open);
  update(open, { view, queue: queued, problem: null });
  if (before?.turn !== view.chat.turn || before?.status !== status) catchUp(open);
}

/**
 * Asks again for what a turn's start or end outdates.
 * @type {(open: OpenChat) => Promise<void>}
 */
async function catchUp(open) {
  if (state.place === "changes" && open.changes.value) load(open, "changes", askForChanges(open));
  const turn = open.view?.chat.turn;
  const account = await call("account", { chat: open.id }).catch(() => null);
  if (turn === open.view?.chat.turn) update(open, { account });
}

/** @type {(open: OpenChat) => Promise<void>} */
async function followMove(open) {
  while (isOpen(open)) {
    const move = await call("last_move", { chat: open.id }).catch(() => open.move);
    const hasEnded = move?.error || move?.progress.moved;
    if (hasEnded && JSON.stringify(move) !== JSON.stringify(open.move)) rest(open);
    update(open, { move });
    await sleep(move && !hasEnded ? LOOK_EVERY_MS : LIST_EVERY_MS);
  }
}

/**
 * A dialog in the agent's own UI can be answered only on its screen.
 * @type {(chat: Chat | undefined) => boolean}
 */
export const waitsAtScreen = (chat) => Boolean(chat?.tmux && chat.status === "waiting" && chat.pending.length === 0);

/** @type {(open: OpenChat) => Promise<void>} */
async function followScreen(open) {
  while (isOpen(open)) {
    const options = () => open.screen.value?.options.join("\n") ?? "";
    const before = options();
    if (state.place === "screen" || waitsAtScreen(open.view?.chat)) await load(open, "screen", call("screen", { chat: open.id }));
    if (options() !== before) rest(open);
    await sleep(LOOK_EVERY_MS);
  }
}

/** @type {(open: OpenChat) => Promise<void>} */
export function loadChanges(open) {
  update(open, { changes: {} });
  return load(open, "changes", askForChanges(open));
}

/** @type {(open: OpenChat) => Promise<unknown>} */
const askForChanges = (open) => call("review", { chat: open.id, patch: true, whole: true });

/** @type {(open: OpenChat, part: "screen" | "changes", asking: Promise<any>) => Promise<void>} */
async function load(open, part, asking) {
  const loaded = await asking.then(
    (value) => ({ value }),
    (error) => ({ problem: inWords(error) }),
  );
  update(open, { [part]: loaded });
}
