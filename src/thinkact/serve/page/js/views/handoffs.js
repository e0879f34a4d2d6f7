// The staff's queue: conversations that were handed to a person, the unanswered first.

import { arrange, button, h, refill } from "../dom.js";
import { count, dayAndClock, moment, t } from "../language.js";
import { addressOf } from "./parts.js";

export class HandoffsView {
  #summary = h("p", { role: "status" });
  #list = h("div.rows");
  #rows = new Map();
  #more;

  constructor(shell) {
    this.#more = button(t("moreApprovals"), () => shell.listMore("handoffs"));
    this.#more.hidden = true;
    const queue = h("div.queue", this.#list, h("div.after", this.#more));
    const area = h("div.scroller", { tabindex: -1 }, queue);
    this.element = h("div.view", h("div.bar", this.#summary), area);
    shell.frame.setHeading(t("handoffs"));
  }

  sync({ handed: { handoffs, total, next } }) {
    this.#rows = new Map(handoffs.map((thread) => [addressOf(thread), this.#row(thread)]));
    arrange(this.#list, [...this.#rows.values()]);
    refill(this.#summary, total ? t("handoffCount", { count: count(total) }) : t("noApprovals"));
    this.#more.hidden = next === undefined;
  }

  #row(thread) {
    const { user, title, reason, time, unanswered } = thread;
    const row = this.#rows.get(addressOf(thread)) ?? h("a", { href: addressOf(thread) });
    const state = h("span.badge", t(unanswered ? "unanswered" : "replied"));
    state.classList.toggle("waiting", unanswered);
    refill(
      row,
      h("header", h("h2", [user, title || t("untitled")].filter(Boolean).join(" · ")), state),
      h("p", reason),
      h("time.faint", { title: moment(time) }, dayAndClock(time)),
    );
    return row;
  }
}
