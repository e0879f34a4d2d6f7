// A manager's queue: the calls in other people's conversations that wait, and those decided.

import { api } from "../api.js";
import { button, fill, h, refill } from "../dom.js";
import { count, t } from "../language.js";
import { Problem } from "../problems.js";
import { Card } from "../queue/card.js";

class Queue {
  /** Cards stay in the order in which they came, and none leaves unasked. */
  cards = new Map();
  summary = h("p", { role: "status" });
  after = h("div.after");
  #shell;
  #list = h("div");
  #byElement = new WeakMap();
  #sight;

  constructor(shell, address, control) {
    this.#shell = shell;
    const tab = (href, label) =>
      h("a", { href, "aria-current": href === address && "page" }, label);
    const tabs = [tab("#/approvals", t("waitingTab")), tab("#/approvals/decided", t("decidedTab"))];
    const bar = h("div.bar", h("div.tabs", tabs), this.summary, control);
    const area = h("div.scroller", { tabindex: -1 }, h("div.queue", this.#list, this.after));
    this.element = h("div.view", bar, area);
    const notice = (entries) => {
      for (const { target, isIntersecting } of entries) {
        this.#byElement.get(target).setInSight(isIntersecting);
      }
    };
    this.#sight = new IntersectionObserver(notice, { root: area, rootMargin: "300px" });
    shell.frame.setHeading(t("approvals"));
  }

  close() {
    this.#sight.disconnect();
  }

  add(listed) {
    for (const item of listed.filter((one) => !this.cards.has(keyOf(one)))) {
      const card = new Card(this.#shell, item);
      this.cards.set(keyOf(item), card);
      this.#byElement.set(card.element, card);
      this.#sight.observe(this.#list.appendChild(card.element));
    }
  }
}

/** A fork's copy of a call may have the id of the original. */
const keyOf = ({ user, conversationId, id }) => JSON.stringify([user, conversationId, id]);

export class WaitingView extends Queue {
  #clear;
  #more;

  constructor(shell) {
    const clear = button(t("clearDecided"), () => this.#clearDecided(), "link");
    super(shell, "#/approvals", clear);
    this.#clear = clear;
    this.#more = button(t("moreApprovals"), () => shell.listMore("approvals"));
    this.#more.hidden = clear.hidden = true;
    this.after.append(this.#more);
  }

  sync({ queue: { approvals, total, next } }) {
    this.add(approvals);
    const listed = new Map(approvals.map((item) => [keyOf(item), item]));
    for (const [key, card] of this.cards) card.sync(listed.get(key));
    refill(this.summary, total ? t("waitingCount", { count: count(total) }) : t("noApprovals"));
    this.#more.hidden = next === undefined;
    this.#clear.hidden = [...this.cards.values()].every((card) => card.isWaiting);
  }

  #clearDecided() {
    for (const [key, card] of this.cards) {
      if (card.isWaiting) continue;
      card.element.remove();
      this.cards.delete(key);
    }
    this.#clear.hidden = true;
  }
}

export class DecidedView extends Queue {
  /** Where the next page starts: "" for the first, and undefined after the last. */
  #before = "";
  #more = button(t("older"), () => this.#load());
  #problem = new Problem();

  constructor(shell) {
    super(shell, "#/approvals/decided");
    fill(this.after, this.#problem.element, this.#more);
    this.#load();
  }

  sync() {
    for (const card of this.cards.values()) card.sync(undefined);
  }

  async #load() {
    this.#more.hidden = true;
    await this.#problem.attempt(async () => {
      let page;
      do {
        page = await api.decided(this.#before);
        this.#before = page.next;
      } while (!page.approvals.length && page.next !== undefined && this.element.isConnected);
      this.add(page.approvals);
      this.summary.textContent = this.cards.size ? "" : t("noDecisions");
    });
    this.#more.hidden = this.#before === undefined;
  }
}
