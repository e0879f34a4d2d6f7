// The thread list, and the switches for language and theme.

import { api } from "./api.js";
import { confirm } from "./dialog.js";
import { button, fill, h, icon, iconButton } from "./dom.js";
import { ago, t } from "./language.js";
import { switchTheme } from "./theme.js";
import { addressOf, badge } from "./views/parts.js";

export class Sidebar {
  #shell;
  #name = h("strong", "thinkact");
  #user = h("span.user");
  #approvals = h("a.entry", { href: "#/approvals", hidden: true });
  #list = h("ul");
  #after = h("div.after");
  #rows = new Map();

  constructor(shell) {
    this.#shell = shell;
    const language = button(t("otherLanguage"), () => shell.switchLanguage(), "tool.language");
    this.element = h(
      "nav.sidebar",
      { "aria-label": t("threads") },
      h("header", h("img", { src: "icon.svg", alt: "" }), this.#name),
      h("a.entry.new", { href: "#/" }, icon("plus"), t("newThread")),
      this.#approvals,
      h("div.list", this.#list, this.#after),
      h("footer", this.#user, language, iconButton("theme", t("theme"), switchTheme)),
    );
  }

  introduce({ name, user }) {
    if (name !== "agent") this.#name.textContent = name;
    this.#user.textContent = user;
  }

  /** Rows are kept and moved only when they must be, so that a refresh never takes the focus. */
  sync({ threads, hasMore, approvals }) {
    const rows = new Map(threads.map((thread) => [thread.conversationId, this.#row(thread)]));
    for (const [id, row] of this.#rows) if (!rows.has(id)) row.remove();
    let place = this.#list.firstChild;
    for (const row of rows.values()) {
      if (row === place) place = place.nextSibling;
      else this.#list.insertBefore(row, place);
    }
    this.#rows = rows;
    const more = hasMore && button(t("older"), () => this.#shell.listMore(), "link");
    fill(this.#after, threads.length ? more : t("noThreads"));
    fill(this.#approvals, icon("check"), t("approvals"), h("span.count", approvals.length));
    this.#approvals.hidden = approvals.length === 0;
    this.markCurrent();
  }

  markCurrent() {
    for (const link of this.element.querySelectorAll("a")) {
      link.ariaCurrent = link.hash === location.hash ? "page" : null;
    }
  }

  #row(thread) {
    const id = thread.conversationId;
    const title = thread.title || t("untitled");
    const remove = () => this.#delete(id, title);
    const row =
      this.#rows.get(id) ??
      h("li", h("a", { href: addressOf(id) }), iconButton("trash", t("delete"), remove));
    const facts = [badge(thread), h("span.waits", thread.pending.map(subjectOf).join(", "))];
    const content = [h("span.name", title), h("span.about", facts, h("time", ago(thread.updated)))];
    const link = row.firstChild;
    if (link.textContent !== content.map((part) => part.textContent).join("")) fill(link, content);
    return row;
  }

  async #delete(id, title) {
    if (!(await confirm(t("deleteTitle"), t("deleteHelp", { title }), t("delete")))) return;
    try {
      await api.delete(id);
      if (location.hash === addressOf(id)) location.replace("#/");
    } catch (error) {
      this.#shell.toast(error.message);
    }
    this.#shell.refresh();
  }
}

const subjectOf = ({ kind, question, call }) => (kind === "question" ? question : call.name);
