// The frame of the page: the sidebar, the heading, and the view that the address names.

import { api } from "./api.js";
import { fill, h, iconButton } from "./dom.js";
import { switchLanguage, t } from "./language.js";
import { Sidebar } from "./sidebar.js";
import { applyTheme } from "./theme.js";
import { ApprovalsView } from "./views/approvals.js";
import { ThreadView } from "./views/thread.js";
import { WelcomeView } from "./views/welcome.js";

const REFRESH_EVERY = 4000;
const TOAST_FOR = 6000;
const THREADS_AT_A_TIME = 100;

class Shell {
  #root = document.body.appendChild(h("div.app"));
  #agent = null;
  #lists = null;
  #limit = THREADS_AT_A_TIME;
  #refreshes = 0;
  #parts;
  #sidebar;
  #view;

  /** Null on a server that does not tell users apart. */
  get user() {
    return this.#agent?.user;
  }

  async start() {
    this.#build();
    addEventListener("hashchange", () => this.#route());
    addEventListener("keydown", ({ key }) => key === "Escape" && this.#setDrawer(false));
    addEventListener("resize", () => innerWidth > 800 && this.#setDrawer(false));
    document.addEventListener("visibilitychange", () => document.hidden || this.refresh());
    for (;;) {
      if (!(document.hidden && this.#lists)) await this.refresh();
      await new Promise((resolve) => setTimeout(resolve, REFRESH_EVERY));
    }
  }

  async refresh() {
    const mine = ++this.#refreshes;
    let threads;
    let approvals;
    try {
      this.#agent ??= await api.agent();
      threads = await api.threads(this.#limit);
      approvals = this.user ? await api.approvals() : [];
    } catch (error) {
      return this.setOnline(false, error.status ? error.message : undefined);
    }
    if (mine !== this.#refreshes) return; // a later one knows better
    approvals = approvals.filter(({ user }) => user !== this.user);
    this.#lists = { threads, approvals, hasMore: threads.length === this.#limit };
    this.setOnline(true);
    this.#sync();
  }

  listMore() {
    this.#limit += THREADS_AT_A_TIME;
    this.refresh();
  }

  setHeading(title, facts) {
    fill(this.#parts.title, title);
    fill(this.#parts.facts, facts);
    document.title = title ? `${title} · thinkact` : "thinkact";
  }

  setOnline(isOnline, reason = t("reconnecting")) {
    const words = isOnline ? "" : reason;
    if (this.#parts.offline.textContent !== words) this.#parts.offline.textContent = words;
  }

  toast(message) {
    const toast = h("p", message);
    fill(this.#parts.toasts, toast);
    setTimeout(() => toast.remove(), TOAST_FOR);
  }

  switchLanguage() {
    switchLanguage();
    this.#build();
  }

  #build() {
    const menu = iconButton("menu", t("threads"), () => this.#setDrawer(true));
    const [title, facts, slot] = [h("h1"), h("div.about"), h("div.slot")];
    const offline = h("p.offline", { role: "status" });
    const toasts = h("div.toasts", { role: "status" });
    const main = h("main", h("header.heading", menu, title, facts), offline, slot, toasts);
    this.#parts = { menu, title, facts, slot, offline, toasts, main };
    this.#sidebar = new Sidebar(this);
    this.#sidebar.element.addEventListener("click", (event) => {
      if (event.target.closest("a")) this.#setDrawer(false);
    });
    const shade = h("div.shade", { onclick: () => this.#setDrawer(false) });
    this.#root.classList.remove("drawer");
    fill(this.#root, this.#sidebar.element, shade, main);
    this.#route();
  }

  #route() {
    this.#view?.close?.();
    const [, kind, id] = location.hash.split("/");
    if (kind === "threads" && id) this.#view = new ThreadView(this, decoded(id));
    else this.#view = kind === "approvals" ? new ApprovalsView(this) : new WelcomeView(this);
    fill(this.#parts.slot, this.#view.element);
    this.#view.composer?.focus();
    this.#sync();
    if (this.#lists) this.refresh();
  }

  #sync() {
    if (!this.#lists) return;
    this.#sidebar.introduce(this.#agent);
    this.#sidebar.sync(this.#lists);
    this.#view.sync?.(this.#lists);
  }

  /** On a narrow screen the sidebar slides over the rest. */
  #setDrawer(isOpen) {
    if (this.#root.classList.contains("drawer") === isOpen) return;
    this.#parts.main.inert = this.#root.classList.toggle("drawer", isOpen);
    (isOpen ? this.#sidebar.element.querySelector("a") : this.#parts.menu).focus();
  }
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // typed by hand, with a bare %
  }
}

applyTheme();
new Shell().start();
