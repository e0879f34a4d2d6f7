// The user's threads by day, with a search and a status filter.

import { api, session } from "./api.js";
import { askFirst } from "./dialog.js";
import { arrange, button, h, iconButton, refill } from "./dom.js";
import { clock, day, moment, t } from "./language.js";
import { addressOf, badge, forkMark } from "./views/parts.js";

const STATUSES = "waiting running human answered refused failed cancelled limit".split(" ");
const TYPING_PAUSE = 200;

export class ThreadList {
  #shell;
  #list = h("div");
  #note = h("span", { role: "status" });
  #more;
  #rows = new Map();
  #days = new Map();
  /** When each thread had last changed as the reader had it open, or as it was first listed. */
  #seen = new Map();

  constructor(shell) {
    this.#shell = shell;
    this.#more = button(t("older"), () => shell.listMore("threads"), "link");
    this.#more.hidden = true;
    const onkeydown = (event) => this.#step(event);
    const list = h("div.list", { onkeydown }, this.#list, h("div.after", this.#note, this.#more));
    this.element = h("div.threads", this.#filters(), list);
  }

  sync({ threads, next }) {
    const rows = new Map(threads.map((thread) => [addressOf(thread), this.#row(thread)]));
    const days = Map.groupBy(threads, ({ updated }) => day(updated));
    for (const [name, ofDay] of days) {
      const section = this.#days.get(name) ?? h("section", h("h2", name), h("ul"));
      arrange(section.lastChild, ofDay.map((thread) => rows.get(addressOf(thread))));
      days.set(name, section);
    }
    arrange(this.#list, [...days.values()]);
    [this.#rows, this.#days] = [rows, days];

    const { q, status } = this.#shell.filter;
    refill(this.#note, !threads.length && t(q || status ? "noMatches" : "noThreads"));
    this.#more.hidden = next === undefined;
    for (const [address, row] of rows) {
      row.firstChild.ariaCurrent = address === location.hash ? "page" : null;
    }
    const focused = this.#list.querySelector("li:focus-within");
    this.#tabTo(focused ?? rows.get(location.hash) ?? rows.values().next().value);
  }

  #filters() {
    const words = h("input", { type: "search", "aria-label": t("search") });
    words.placeholder = t("search");
    const options = STATUSES.map((value) => h("option", { value }, t(`status.${value}`)));
    const all = h("option", { value: "" }, t("anyStatus"));
    const status = h("select", { "aria-label": t("status") }, all, options);
    ({ q: words.value, status: status.value } = this.#shell.filter);
    let timer;
    const search = () => {
      clearTimeout(timer);
      const filter = { q: words.value.trim(), status: status.value };
      timer = setTimeout(() => this.#shell.search(filter), TYPING_PAUSE);
    };
    const oninput = (event) => event.isComposing || search();
    return h("div.filters", { role: "search", oninput, oncompositionend: search }, words, status);
  }

  #row(thread) {
    const address = addressOf(thread);
    const row =
      this.#rows.get(address) ??
      h("li", h("a", { href: address }), iconButton("trash", t("delete"), null));
    const [link, remove] = row.children;
    const title = thread.title || t("untitled");
    if (address === location.hash || !this.#seen.has(address)) {
      this.#seen.set(address, thread.updated);
    }
    const news = thread.updated > this.#seen.get(address) && h("span.tag.news", t("news"));
    remove.onclick = () => this.#delete(thread, title);
    const owner = thread.user !== session.user && thread.user;
    const subjects = thread.pending.map(subjectOf).filter(Boolean).join(", ");
    const time = h("time", { title: moment(thread.updated) }, clock(thread.updated));
    const facts = [badge(thread), h("span.waits", [owner, subjects].filter(Boolean).join(" · "))];
    refill(link, h("span.name", forkMark(thread), title), h("span.about", facts, news, time));
    return row;
  }

  /** The list is one stop for the Tab key, however long it is. Arrows move within it. */
  #tabTo(chosen) {
    for (const row of this.#rows.values()) {
      for (const control of row.children) control.tabIndex = row === chosen ? 0 : -1;
    }
  }

  #step(event) {
    const rows = [...this.#list.querySelectorAll("li")];
    const at = rows.indexOf(event.target.closest("li"));
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: rows.length - 1 }[event.key];
    if (at < 0 || !rows[to]) return;
    event.preventDefault();
    this.#tabTo(rows[to]);
    rows[to].firstChild.focus();
  }

  #delete(thread, title) {
    const act = async () => {
      await api.delete(thread).catch((error) => error.status === 404 || Promise.reject(error));
      if (location.hash === addressOf(thread)) location.replace("#/");
      this.#shell.refresh();
    };
    const content = h("p", t("deleteHelp", { title }));
    askFirst({ title: t("deleteTitle"), content, action: t("delete"), act });
  }
}

const subjectOf = ({ kind, question, call }) => (kind === "question" ? question : call?.name);
