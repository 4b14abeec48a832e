// The card for what the agent asks: permission, a plan to approve, or a question.

import { call } from "./daemon.js";
import { carefulButton, valueOf } from "./parts.js";
import { update } from "./state.js";
import { h } from "./vendor/preact.js";

/** @import { Field, OpenChat, Request, View } from "./types.js" */

const END_PX = 4;

/** @type {(event: KeyboardEvent) => void} */
function answerOnEnter(event) {
  const answer = /** @type {HTMLButtonElement | null} */ (document.querySelector("#request .primary"));
  if (event.key === "Enter" && !event.isComposing) answer?.click();
}

/** @param {{field: Field, chosen: string[], choose: (labels: string[]) => void}} props */
function Question({ field, chosen, choose }) {
  if (field.choices.length === 0) {
    return h("label", {}, field.title, h("input", { value: chosen[0] ?? "", onInput: (event) => choose([valueOf(event)]), onKeyDown: answerOnEnter }));
  }
  const isMultiple = field.kind === "array";
  const options = field.choices.map(([, label], at) => {
    const checked = chosen.includes(label);
    const others = isMultiple ? chosen.filter((other) => other !== label) : [];
    // A second tap takes a choice back, so that free text can stand alone.
    const onClick = () => choose(checked ? others : [...others, label]);
    const box = h("input", { type: isMultiple ? "checkbox" : "radio", checked, onClick });
    return h("label", { class: "option" }, box, h("span", {}, label, h("small", {}, field.descriptions[at])));
  });
  return h("fieldset", {}, h("legend", {}, field.title), options);
}

/** @param {{open: OpenChat, view: View, request: Request}} props */
export function RequestCard({ open, view, request }) {
  const { fields, planHtml } = view;
  const onItsWay = open.answering?.request === request.id ? open.answering.label : null;
  /** @type {(label: string, params: object) => Promise<void>} */
  const give = async (label, params) => {
    update(open, { answering: { request: request.id, label } });
    await call("answer", { chat: open.id, request: request.id, ...params }).finally(() => update(open, { answering: null }));
  };
  /** @type {(label: string, decision: string, more?: object, look?: object) => import("./vendor/preact.js").VNode<any>} */
  const answer = (label, decision, more = {}, look = {}) =>
    carefulButton(open, label === onItsWay ? "Sending…" : label, () => give(label, { decision, ...more }), onItsWay ? { ...look, disabled: true } : look);
  const waiting = view.chat.pending.length - 1;
  /** @type {(body: Element | null) => void} */
  const noteIfRead = (body) => {
    const isAtEnd = body?.isConnected && body.scrollHeight - body.scrollTop - body.clientHeight < END_PX;
    if (isAtEnd && open.readToEnd !== request.id) update(open, { readToEnd: request.id });
  };
  const reading = {
    ref: (/** @type {Element | null} */ body) => void requestAnimationFrame(() => noteIfRead(body)),
    onScroll: (/** @type {Event} */ event) => noteIfRead(/** @type {Element} */ (event.currentTarget)),
  };
  /** @type {(body: import("./vendor/preact.js").ComponentChildren, ...buttons: import("./vendor/preact.js").ComponentChildren[]) => import("./vendor/preact.js").VNode<any>} */
  const card = (body, ...buttons) =>
    h(
      "section",
      { id: "request", class: "card asks" },
      h("div", { class: "body", ...reading }, body),
      h("div", { class: "buttons" }, waiting > 0 && h("small", {}, `${waiting} more after this`), buttons),
    );

  if (fields) {
    /** @type {(field: Field) => string} */
    const keyOf = (field) => `${request.id} ${field.key}`;
    const texts = fields.map((field) => open.answers.get(keyOf(field))?.join("\n").trim() ?? "");
    const isAnswered = (fields.length === 0 || texts.some(Boolean)) && fields.every((field, at) => !field.required || texts[at]);
    const questions = fields.map((field) => {
      /** @type {(labels: string[]) => void} */
      const choose = (labels) => update(open, { answers: open.answers.set(keyOf(field), labels) });
      return h(Question, { key: field.key, field, chosen: open.answers.get(keyOf(field)) ?? [], choose });
    });
    // Free text after a question stands for its choice.
    const areGiven = fields.flatMap((field, at) => (field.choices.length ? [texts[at] || (fields[at + 1]?.choices.length === 0 && texts[at + 1])] : []));
    const given = areGiven.filter(Boolean).length;
    const label = given > 0 && given < areGiven.length ? `Answer ${given} of ${areGiven.length}` : "Answer";
    const isRepeated = fields.some((field) => request.title.includes(field.title) && field.choices.length > 0);
    return card(
      [!isRepeated && h("p", {}, request.title), questions],
      answer("Decline", "deny"),
      answer(label, "allow", { form: request.form, texts }, { class: "primary", disabled: !isAnswered }),
    );
  }
  if (planHtml) {
    const plan = h("div", { class: "reply", dangerouslySetInnerHTML: { __html: planHtml } });
    return card(plan, answer("Keep planning", "deny"), answer("Approve", "allow", {}, { class: "primary" }));
  }
  // What a command ends with matters as much as how it begins.
  const disabled = open.readToEnd !== request.id;
  return card(
    [h("pre", {}, request.title), request.always && h("p", { class: "notice" }, `Always: ${request.always}`)],
    disabled && !open.isResting && h("small", {}, "Scroll to its end"),
    answer("Deny", "deny"),
    request.always && answer("Always", "allow_always", {}, { disabled }),
    answer("Allow", "allow", {}, { class: "primary", disabled }),
  );
}
