// New chat, move, take back, settings and delete. Each opens at once, and fills in as answers come.

import { call, inWords } from "./daemon.js";
import { button, carefulButton, onMachine, valueOf } from "./parts.js";
import { chatOf, rest, state, update } from "./state.js";
import { h } from "./vendor/preact.js";

/** @import { Chat, Choices, OpenChat } from "./types.js" */
/** @import { ComponentChildren, VNode } from "./vendor/preact.js" */

/** @type {Choices} */
const POLICIES = [
  ["ask", "Ask me"],
  ["reads", "Allow reads"],
  ["edits", "Allow edits"],
  ["all", "Allow everything"],
  ["none", "Deny everything"],
];

const DIALOGS = ["new", "move", "settings", "delete", "take-back"];

/**
 * A replica, or a chat here that is paused because its standby may have taken over.
 * @type {(chat: Chat | undefined) => boolean}
 */
export const mayBeTakenBack = (chat) => (chat?.replica ? !chat.takesPrompts : chat?.status === "in_doubt" && chat.machine === "here");

/** Whether the page was open before this dialog, so that closing it can be a step back. */
let canGoBack = false;

/** Asks for what the dialog that has just opened is going to offer. */
export function prepareDialog() {
  const { place, open, dialog } = state;
  /** @type {(error: unknown) => void} */
  const complain = (error) => update(dialog, { problem: inWords(error), note: null });
  if (place === "new" || place === "move") call("machine_names").then((machines) => update(state, { machines }), complain);
  if (place === "new") call("agents").then((agents) => update(state, { agents }), complain);
  if (open && ["delete", "take-back"].includes(place)) rest(open);
  canGoBack ||= !DIALOGS.includes(place);
}

/**
 * An agent names its models and modes only once it has started.
 * @type {(open: OpenChat) => void}
 */
function askForChoices({ view }) {
  const { dialog } = state;
  if (dialog.hasAskedForChoices || view?.chat.host !== "acp" || view.choices.model.length + view.choices.mode.length > 0) return;
  Object.assign(dialog, { hasAskedForChoices: true, note: "Asking the agent for its models and modes…" });
  call("wake", { chat: view.chat.id }).then(
    () => update(dialog, { note: null }),
    (error) => update(dialog, { problem: inWords(error), note: null }),
  );
}

function close() {
  if (canGoBack) history.back();
  else location.replace(`#${state.open?.id ?? ""}`);
}

/** @type {(key: string, value: string) => void} */
function change(key, value) {
  const values = { ...state.dialog.values, [key]: value };
  // To the daemon an empty limit means none, and here it means no change.
  if (key.startsWith("max") && !value.trim()) delete values[key];
  update(state.dialog, { values, problem: null });
}

/** @type {(label: string, key: string, value: string, placeholder?: string) => VNode<any>} */
function textField(label, key, value, placeholder) {
  /** @type {(event: Event) => void} */
  const onInput = (event) => change(key, valueOf(event));
  return h("label", {}, label, h("input", { value, placeholder, autocapitalize: "off", spellcheck: false, onInput }));
}

/** @type {(label: string, key: string, value: string, choices: Choices) => VNode<any>} */
function choiceField(label, key, value, choices) {
  /** @type {(event: Event) => void} */
  const onChange = (event) => change(key, valueOf(event));
  const options = choices.map(([value, name]) => h("option", { value }, name));
  return h("label", {}, label, h("select", { value, onChange, disabled: choices.length < 2, "aria-label": label }, options));
}

/** @type {(names: string[]) => Choices} */
const named = (names) => names.map((name) => [name, name]);

/**
 * A refusal leaves the dialog open, with what was typed. Nothing is sent until the chat's machine has
 * answered, so that Cancel holds for as long as that cannot be reached.
 * @type {(work: () => Promise<string | void>) => Promise<void>} `work` may give the address to go on to.
 */
async function submit(work) {
  const { dialog, open, place } = state;
  if (dialog.isBusy) return;
  update(dialog, { isBusy: true, problem: null });
  try {
    const machine = place === "new" ? dialog.values.on : open && place !== "take-back" && chatOf(open)?.machine;
    if (machine && machine !== "here") await call("reach", { machine });
    if (dialog !== state.dialog) return;
    update(dialog, { isSent: true });
    const next = await work();
    dialog.isSent = false;
    if (dialog !== state.dialog) return;
    if (typeof next === "string") location.replace(next);
    else close();
  } catch (error) {
    update(dialog, { isBusy: false, isSent: false, problem: inWords(error) });
  }
}

/** @type {(dialog: HTMLDialogElement | null) => void} */
function showModal(dialog) {
  // It is not in the document yet.
  queueMicrotask(() => dialog?.isConnected && dialog.showModal());
}

/** @type {(title: string, body: ComponentChildren, action: ComponentChildren, work?: () => Promise<string | void>, first?: ComponentChildren) => VNode<any>} */
function frame(title, body, action, work, first) {
  const { problem, note, isBusy, isSent } = state.dialog;
  const progress = isSent ? "Sent, and too late to cancel. Waiting for the answer…" : isBusy ? "Waiting for its machine…" : note;
  /** @type {(act: () => unknown) => (event: Event) => void} */
  const instead = (act) => (event) => {
    event.preventDefault();
    act();
  };
  const form = h(
    "form",
    { onSubmit: instead(() => work && submit(work)) },
    h("h2", { tabIndex: -1, autofocus: true }, title),
    body,
    h("p", { class: problem ? "notice error" : "notice", role: "status" }, problem ?? progress),
    h("div", { class: "buttons" }, first, button(isSent ? "Close" : "Cancel", async () => close()), action),
  );
  return h("dialog", { ref: showModal, onCancel: instead(close) }, form);
}

/** @type {(label: string, isReady?: boolean) => VNode<any>} */
const mainButton = (label, isReady = true) => h("button", { class: "primary", disabled: !isReady || state.dialog.isBusy }, label);

function NewChat() {
  const { values } = state.dialog;
  const on = values.on ?? "here";
  // Only this machine's agents are known to be installed.
  const agents = (state.agents ?? []).filter(({ hosts }) => on !== "here" || hosts.includes("acp")).map(({ name }) => name);
  const agent = agents.includes(values.agent) ? values.agent : (agents[0] ?? "");
  // Chosen once, since the list's order changes by itself.
  if (state.chats) values[`folder ${on}`] ??= state.chats.find((chat) => chat.machine === on)?.folder ?? "~";
  const cwd = values[`folder ${on}`] ?? "";
  const [name, policy] = [values.name ?? "", values.policy ?? "ask"];
  const request = { name, cwd, agent: agent || null, policy, on };
  const requestId = `${state.dialog.requestId} ${JSON.stringify(request)}`;
  const create = async () => `#${(await call("new", { ...request, requestId })).id}`;
  const fields = [
    textField("Name", "name", name, "As its folder"),
    choiceField("Machine", "on", on, named(["here", ...(state.machines ?? [])])),
    textField("Folder", `folder ${on}`, cwd),
    choiceField("Agent", "agent", agent, named(agents)),
    choiceField("Permissions", "policy", policy, POLICIES),
  ];
  return frame("New chat", fields, mainButton("Create"), create);
}

/** @param {{chat: Chat}} props */
function MoveChat({ chat }) {
  const others = state.machines && ["here", ...state.machines].filter((name) => name !== chat.machine);
  const to = state.dialog.values.to ?? others?.[0] ?? "";
  const none = h("p", {}, "There is no other machine. Add one with ", h("code", {}, "tote machine add"), ".");
  const move = async () => void (await call("move", { chat: chat.id, to, interrupt: "safe" }));
  return frame(`Move ${chat.name}`, others?.length === 0 ? none : choiceField("To", "to", to, named(others ?? [])), mainButton("Move", Boolean(to)), move);
}

/** @param {{open: OpenChat, chat: Chat}} props */
function Settings({ open, chat }) {
  const { values } = state.dialog;
  askForChoices(open);
  /** @type {(label: string, key: "model" | "mode") => VNode<any>} */
  const agentsField = (label, key) => {
    const [offered, current] = [open.view?.choices[key] ?? [], chat[key]];
    const own = named(current && !offered.some(([value]) => value === current) ? [current] : []);
    return choiceField(label, key, values[key] ?? current ?? "", [["", "The agent's default"], ...own, ...offered]);
  };
  const lift = () => submit(async () => void (await call("set", { chat: chat.id, maxTime: "", maxCost: "" })));
  const fields = [
    h("p", { class: "notice" }, `${chat.folder ?? chat.cwd} ${onMachine(chat.machine)}`),
    textField("Name", "name", values.name ?? chat.name),
    agentsField("Model", "model"),
    agentsField("Mode", "mode"),
    choiceField("Permissions", "policy", values.policy ?? chat.policy, POLICIES),
    h(
      "div",
      { class: "named" },
      textField("Time from now on", "maxTime", values.maxTime ?? "", "Such as 2h"),
      textField("Dollars from now on", "maxCost", values.maxCost ?? "", "Such as 20"),
    ),
    chat.mayUse && h("div", { class: "named" }, h("span", { class: "notice" }, `It has ${chat.mayUse} left.`), button("Lift the limits", lift)),
  ];
  // Only what was changed here, or it would undo what has been set elsewhere meanwhile.
  const save = async () => void (await call("set", { chat: chat.id, ...values }));
  const remove = button("Delete", async () => location.replace(`#${chat.id}/delete`), { class: "danger" });
  return frame(chat.name, fields, mainButton("Save"), save, remove);
}

/** @param {{open: OpenChat, chat: Chat}} props */
function DeleteChat({ open, chat }) {
  const remove = () => submit(() => call("remove", { chat: chat.id }).then(() => "#"));
  const work = chat.turn ? "It is at work, and will be stopped. " : "";
  const body = h("p", {}, `${work}Its conversation goes for good. Its folder stays: ${chat.folder ?? chat.cwd} ${onMachine(chat.machine)}.`);
  return frame(`Delete ${chat.name}?`, body, carefulButton(open, "Delete", remove, { class: "danger" }));
}

/** @param {{open: OpenChat, chat: Chat}} props */
function TakeBack({ open, chat }) {
  const takeBack = () => submit(() => call("take_back", { chat: chat.id }).then(({ id }) => `#${id}`));
  const body = h("p", {}, "It goes on from this machine's copy. If the other machine works on it too, the one that nobody attends is stopped and kept when they meet.");
  return frame(`Go on with ${chat.name} here?`, body, carefulButton(open, "Go on", takeBack, { class: "primary" }));
}

export function DialogFor() {
  const { open, place } = state;
  const chat = open && !open.gone && chatOf(open);
  if (place === "new") return h(NewChat, {});
  if (!chat) return null;
  if (place === "take-back") return mayBeTakenBack(chat) ? h(TakeBack, { open, chat }) : null;
  if (chat.replica) return null;
  if (place === "move") return h(MoveChat, { chat });
  if (place === "settings") return h(Settings, { open, chat });
  return place === "delete" ? h(DeleteChat, { open, chat }) : null;
}
