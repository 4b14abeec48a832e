// New chat, move and settings.

import { acting, button, byId, call, element, select, toast } from "./shared.js";

/** @import { Chat, Choices } from "./shared.js" */

const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
/** @type {Choices} */
const POLICIES = [
  ["ask", "Ask me"],
  ["reads", "Allow reads"],
  ["edits", "Allow edits"],
  ["all", "Allow everything"],
  ["none", "Deny everything"],
];
/** @type {Record<string, string>} */
const PHASES = {
  checking: "checking both machines",
  copying: "copying while the agent works",
  waiting_for_safe_point: "waiting for a good moment to pause",
  paused: "sending the last changes",
  starting_agent: "starting the agent there",
};

/**
 * A refusal leaves the dialog open, with what was typed.
 * @type {(title: string, fields: Record<string, HTMLElement>, action: string,
 *   submit: () => Promise<unknown>, ...more: HTMLElement[]) => void}
 */
function show(title, fields, action, submit, ...more) {
  const problem = element("p", { className: "notice error" });
  const cancel = button("Cancel", async () => dialog.close());
  const form = element(
    "form",
    { onsubmit: acting(() => submit().then(() => dialog.close(), (error) => (problem.textContent = error.message))) },
    element("h2", {}, title),
    ...Object.entries(fields).map(([label, field]) => element("label", {}, label, Object.assign(field, { ariaLabel: label }))),
    problem,
    element("div", { className: "buttons" }, ...more, cancel, element("button", { className: "primary" }, action)),
  );
  dialog.replaceChildren(form);
  dialog.showModal();
}

/** @type {(value: string | null) => HTMLInputElement} */
const input = (value) => element("input", { value: value ?? "", autocapitalize: "off", spellcheck: false });

/** @type {(list: {name: string}[]) => Choices} */
const names = (list) => list.map(({ name }) => [name, name]);

const machines = async () => names([{ name: "here" }, ...(await call("machine_list"))]);

/** @param {string} folder */
export async function newChat(folder) {
  /** @type {{name: string, hosts: string[]}[]} */
  const agents = await call("agents");
  const [name, cwd, policy, on] = [input(""), input(folder), select(POLICIES), select(await machines())];
  const agent = select(names(agents.filter(({ hosts }) => hosts.includes("acp"))));
  show("New chat", { Name: name, Folder: cwd, Agent: agent, Permissions: policy, Machine: on }, "Create", async () => {
    const chat = await call("new", { name: name.value, cwd: cwd.value, agent: agent.value || null, policy: policy.value, on: on.value });
    location.hash = chat.id;
  });
}

/** @type {(chat: Chat, transferId: string) => Promise<void>} */
async function watchMove(chat, transferId) {
  for (;;) {
    const { moved, phase, bytesDone, bytesTotal } = await call("move_progress", { transferId });
    if (moved) return toast([`Moved ${chat.name} to ${moved.machine}.`, ...moved.warnings].join("\n"));
    const share = phase === "copying" && bytesTotal ? `, ${Math.floor((100 * bytesDone) / bytesTotal)}%` : "";
    toast(`Moving ${chat.name}: ${PHASES[phase]}${share}`);
  }
}

/** @param {Chat} chat */
export async function moveChat(chat) {
  const others = (await machines()).filter(([name]) => name !== chat.machine);
  if (others.length === 0) return toast("There is no other machine. Add one with `tote machine add NAME SSH_TARGET`.");
  const to = select(others);
  const conflict = select([
    ["stop", "Stop, and name them"],
    ["merge", "Merge them"],
    ["source", "Keep the chat's"],
    ["target", "Keep the other machine's"],
  ]);
  show(`Move ${chat.name}`, { To: to, "Files changed on both": conflict }, "Move", async () => {
    const transferId = await call("move", { chat: chat.id, to: to.value, interrupt: "safe", onConflict: conflict.value });
    acting(() => watchMove(chat, transferId))();
  });
}

/** @type {(chat: Chat, choices: {model: Choices, mode: Choices}) => Promise<void>} */
export async function showSettings(chat, choices) {
  /** @type {(key: "model" | "mode") => HTMLInputElement | HTMLSelectElement} */
  const choose = (key) => {
    const listed = choices[key].length > 0 && (!chat[key] || choices[key].some(([value]) => value === chat[key]));
    return listed ? select([["", "The agent's default"], ...choices[key]], chat[key]) : input(chat[key]);
  };
  const [name, model, mode, policy] = [input(chat.name), choose("model"), choose("mode"), select(POLICIES, chat.policy)];
  const save = () => call("set", { chat: chat.id, name: name.value, model: model.value, mode: mode.value, policy: policy.value });
  const remove = async () => {
    if (!confirm(`Delete ${chat.name}? Its folder stays.`)) return;
    dialog.close();
    location.hash = "";
    await call("remove", { chat: chat.id });
  };
  show(chat.cwd, { Name: name, Model: model, Mode: mode, Permissions: policy }, "Save", save, button("Delete", remove, "danger"));
}
