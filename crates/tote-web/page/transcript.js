// The transcript. It keeps to its end until the person scrolls away, and then holds still.

import { ITEMS_AT_ONCE } from "./follow.js";
import { button, diff } from "./parts.js";
import { update } from "./state.js";
import { Component, createRef, h } from "./vendor/preact.js";

/** @import { Item, OpenChat } from "./types.js" */

const NEAR_END_PX = 60;

const ItemComponent = /** @type {typeof Component<{item: Item}>} */ (Component);
const ChatComponent = /** @type {typeof Component<{open: OpenChat}>} */ (Component);

class Entry extends ItemComponent {
  /** @param {{item: Item}} next */
  shouldComponentUpdate(next) {
    return next.item !== this.props.item;
  }

  render() {
    const { item } = this.props;
    switch (item.kind) {
      case "reply":
        // The daemon has made the agent's own markup into text.
        return h("div", { class: "reply", dangerouslySetInnerHTML: { __html: item.html } });
      case "prompt":
        return h("div", { class: "prompt" }, item.text);
      case "notice":
        return h("div", { class: `notice ${item.tone}` }, item.text);
      case "thought":
        return h("details", { class: "thought" }, h("summary", {}, "Thinking"), item.text);
      case "tool": {
        const hasDiff = item.diff.length > 0;
        const body = hasDiff ? diff(item.diff) : [h("pre", { class: "command" }, item.title), item.output && h("pre", {}, item.output)];
        return h("details", { class: `tool ${item.status}`, open: hasDiff }, h("summary", {}, item.title), body);
      }
    }
  }
}

export class Transcript extends ChatComponent {
  scroller = createRef();
  /** A keyboard that opens, or a card that appears, makes the transcript shorter. */
  resizes = new ResizeObserver(() => this.keepToEnd());
  first = 0;
  /** Where the page itself last put it, or the person did. */
  top = 0;

  componentDidMount() {
    this.resizes.observe(this.scroller.current);
    this.keepToEnd();
  }

  componentWillUnmount() {
    this.resizes.disconnect();
  }

  getSnapshotBeforeUpdate() {
    const { scrollTop, scrollHeight, clientHeight } = this.scroller.current;
    // When a card goes, the browser scrolls up to fill its room, which is not the person's doing.
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) this.top = scrollTop;
    return scrollHeight - scrollTop;
  }

  /** @type {(props: unknown, state: unknown, fromEnd: number) => void} */
  componentDidUpdate(_props, _state, fromEnd) {
    const [scroller, first] = [this.scroller.current, this.numbers()[0] ?? 0];
    if (first < this.first) this.scrollTo(scroller.scrollHeight - fromEnd);
    this.first = first;
    this.keepToEnd();
  }

  numbers() {
    return [...this.props.open.items.keys()].sort((a, b) => a - b);
  }

  /** @param {number} top */
  scrollTo(top) {
    this.scroller.current.scrollTop = top;
    this.top = this.scroller.current.scrollTop;
  }

  keepToEnd() {
    const { scrollTop, scrollHeight, clientHeight } = this.scroller.current;
    // The person may have scrolled up, with the event still to come.
    const hasLeft = scrollTop < this.top && scrollHeight - scrollTop - clientHeight > NEAR_END_PX;
    if (this.props.open.isFollowing && !hasLeft) this.scrollTo(scrollHeight);
  }

  onScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.scroller.current;
    const { open } = this.props;
    const isFollowing = scrollHeight - scrollTop - clientHeight < NEAR_END_PX || (open.isFollowing && scrollTop >= this.top);
    this.top = scrollTop;
    if (isFollowing !== open.isFollowing) update(open, { isFollowing });
  }

  render() {
    const { open } = this.props;
    const numbers = this.numbers();
    const showEarlier = async () => {
      update(open, { most: numbers.length + ITEMS_AT_ONCE, isFollowing: false });
      open.asking.abort();
    };
    return h(
      "div",
      { id: "scroller", ref: this.scroller, onScroll: () => this.onScroll() },
      numbers[0] > 0 && button("Show earlier", showEarlier),
      !open.view && h("p", { class: "empty" }, "Loading…"),
      h("div", { id: "transcript", role: "log" }, numbers.map((number) => h(Entry, { key: number, item: /** @type {Item} */ (open.items.get(number)) }))),
      !open.isFollowing && h("div", { id: "latest" }, button("↓ Latest", async () => update(open, { isFollowing: true }))),
    );
  }
}
