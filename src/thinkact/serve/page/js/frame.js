// What is round every view: the sidebar, the heading, and notices.

import { button, fill, h, iconButton, refill } from "./dom.js";
import { count, t } from "./language.js";
import { Sidebar } from "./sidebar.js";
import { addressOf } from "./views/parts.js";

const TOAST_FOR = 6000;

export class Frame {
  #sidebar;
  #main;
  #view;
  #menu = iconButton("menu", t("threads"), () => this.setDrawer(true));
  #title = h("h1");
  #facts = h("div.about");
  #queue = h("div.count");
  #slot = h("div.slot");
  #offline = h("p.offline", { role: "status" });
  #toasts = h("div.toasts", { role: "status" });

  constructor(shell) {
    this.#sidebar = new Sidebar(shell);
    this.#sidebar.element.addEventListener("click", (event) => {
      if (event.target.closest("a")) this.setDrawer(false);
    });
    const heading = h("header.heading", this.#menu, this.#title, this.#facts, this.#queue);
    this.#main = h("main", heading, this.#offline, this.#slot);
    const skip = button(t("skip"), () => this.#enter(), "plain.skip");
    const shade = h("div.shade", { onclick: () => this.setDrawer(false) });
    this.element = h("div.frame", skip, this.#sidebar.element, shade, this.#main, this.#toasts);
    this.setHeading("");
  }

  show(view) {
    this.#view = view;
    this.setDrawer(false);
    fill(this.#slot, view.element);
    view.focus?.();
  }

  /** On a phone the sidebar is out of sight, so the heading also shows what waits. */
  sync(lists) {
    this.#sidebar.sync(lists);
    const queues = [
      ["#/approvals", "toApprove", lists.queue.total],
      ["#/handoffs", "toAnswer", lists.unanswered],
    ];
    const isDue = ([href, , total]) => total && !location.hash.startsWith(href);
    const [href, key, total] = queues.find(isDue) ?? [];
    const words = href ? t(key, { count: count(total) }) : "";
    refill(this.#queue, words && h("a", { href }, words));
    const needsMe = (thread) =>
      addressOf(thread) !== location.hash && thread.pending.some(({ mayDecide }) => mayDecide);
    this.#menu.classList.toggle("marked", lists.threads.some(needsMe));
  }

  /** `facts` is an element that the view keeps up to date. */
  setHeading(title, facts) {
    fill(this.#title, title);
    if (this.#facts.firstChild !== facts) fill(this.#facts, facts);
    document.title = title ? `${title} · thinkact` : "thinkact";
  }

  setOnline(isOnline, reason = t("reconnecting")) {
    refill(this.#offline, !isOnline && reason);
  }

  toast(message) {
    const toast = h("p", message);
    fill(this.#toasts, toast);
    setTimeout(() => toast.remove(), TOAST_FOR);
  }

  /** On a narrow screen the sidebar slides over the rest. */
  setDrawer(isOpen) {
    if (this.element.classList.contains("drawer") === isOpen) return;
    this.#main.inert = this.element.classList.toggle("drawer", isOpen);
    (isOpen ? this.#sidebar.element.querySelector("a") : this.#menu).focus();
  }

  #enter() {
    const area = this.#slot.querySelector(".scroller");
    if (area) area.focus();
    else this.#view?.focus?.();
  }
}
