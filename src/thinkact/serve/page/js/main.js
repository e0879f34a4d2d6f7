// Who is signed in, the lists that are read every few seconds, and the view that the address names.

import { api, session } from "./api.js";
import { watchDrops } from "./attachments.js";
import { closeDialogs } from "./dialog.js";
import { fill, h, sleep } from "./dom.js";
import { Frame } from "./frame.js";
import { switchLanguage } from "./language.js";
import { watchPointer } from "./pointer.js";
import { explain, noteServerIsBack } from "./problems.js";
import { tabStorage } from "./storage.js";
import { applyTheme } from "./theme.js";
import { DecidedView, WaitingView } from "./views/approvals.js";
import { HandoffsView } from "./views/handoffs.js";
import { MemoryView } from "./views/memory.js";
import { addressOf } from "./views/parts.js";
import { signInView } from "./views/sign_in.js";
import { ThreadView } from "./views/thread.js";
import { WelcomeView } from "./views/welcome.js";

const REFRESH_EVERY = 4000;
const AT_A_TIME = 100;
const NO_APPROVALS = { approvals: [], total: 0 };

class Shell {
  /** What `GET /agent` said. Null until it has, and after the user's session has ended. */
  agent = null;
  /** The heading, the sidebar and the notices round the view. */
  frame;
  /** The thread list's search and status. */
  filter;
  #root = document.body.appendChild(h("div.app"));
  /** The 401 that keeps the user out. */
  #refusal = null;
  #lists = null;
  /** The limit and the filter that the listed threads answer. */
  #found;
  #limits;
  #hasQueue;
  #hasHandoffs;
  #refreshes = 0;
  #view;

  async start() {
    session.onEnd = (error) => this.#signedOut(error);
    this.#forget();
    addEventListener("hashchange", () => this.#route());
    addEventListener("keydown", ({ key }) => key === "Escape" && this.frame.setDrawer(false));
    addEventListener("resize", () => innerWidth > 800 && this.frame.setDrawer(false));
    document.addEventListener("visibilitychange", () => document.hidden || this.refresh());
    watchDrops(() => this.#view?.composer?.attachments);
    for (;;) {
      // A sign-in made in another tab is noticed. A key can only be typed here.
      const needsKey = this.#refusal?.details.code === "unauthorized";
      if (!needsKey && !(document.hidden && this.#lists)) await this.refresh({ isRoutine: true });
      await sleep(REFRESH_EVERY);
    }
  }

  async refresh({ isRoutine = false } = {}) {
    const mine = ++this.#refreshes;
    try {
      if (!this.agent) this.#signedIn(await api.agent());
      const [filter, limit] = [this.filter, this.#limits.threads];
      // A search reads every thread, which is too much to do again every few seconds.
      const isFound = isRoutine && filter.q && this.#found === `${limit} ${JSON.stringify(filter)}`;
      const [threads, queue, handed] = await Promise.all([
        isFound ? this.#lists : api.threads(filter, limit),
        this.agent.user ? api.approvals(this.#limits.approvals) : NO_APPROVALS,
        api.handoffs(this.#limits.handoffs),
      ]);
      if (mine !== this.#refreshes) return; // a later one knows better
      this.#lists = { ...threads, queue, handed };
      this.#found = `${limit} ${JSON.stringify(filter)}`;
    } catch (error) {
      if (mine !== this.#refreshes || error.status === 401) return;
      return this.frame.setOnline(false, error.status ? explain(error) : undefined);
    }
    this.frame.setOnline(true);
    noteServerIsBack();
    this.#sync();
  }

  /** `list` is "threads", "approvals" or "handoffs". */
  listMore(list) {
    this.#limits[list] += AT_A_TIME;
    this.refresh();
  }

  search(filter) {
    this.filter = filter;
    this.#limits.threads = AT_A_TIME;
    this.refresh();
  }

  switchLanguage() {
    switchLanguage();
    this.#build();
  }

  #signedIn(agent) {
    if (this.agent) return;
    const last = tabStorage.get("user");
    if (last && last !== agent.user) {
      tabStorage.drop("own:");
      if (this.#view) history.replaceState(null, "", "#/");
    }
    tabStorage.set("user", agent.user);
    [this.agent, session.user, this.#refusal] = [agent, agent.user, null];
    this.#build();
    if (agent.user) this.#lookForDecisions();
  }

  /** Someone with nothing to decide now still gets the queue, to look up what was decided. */
  async #lookForDecisions() {
    const agent = this.agent;
    const { approvals } = await api.decided().catch(() => NO_APPROVALS);
    if (agent !== this.agent || !approvals.length) return;
    this.#hasQueue = true;
    this.#sync();
  }

  #signedOut(error) {
    if (this.#refusal && error.details.code === this.#refusal.details.code) return;
    this.#refusal = error.status === 401 ? error : null;
    this.#forget();
    if (!this.#refusal) this.refresh();
  }

  /** Take everything of the last user's off the screen. */
  #forget() {
    this.agent = session.user = this.#lists = this.#found = null;
    this.filter = { q: "", status: "" };
    this.#limits = { threads: AT_A_TIME, approvals: AT_A_TIME, handoffs: AT_A_TIME };
    this.#hasQueue = this.#hasHandoffs = false;
    this.#refreshes += 1;
    this.#build();
  }

  #build() {
    this.frame = new Frame(this);
    fill(this.#root, this.frame.element);
    this.#route();
  }

  #route() {
    closeDialogs();
    this.#view?.close?.();
    if (this.agent) this.#view = this.#viewAt(location.hash);
    else if (this.#refusal) this.#view = signInView(this, this.#refusal);
    else return;
    this.frame.show(this.#view);
    this.#sync();
    if (this.#lists) this.refresh();
  }

  #viewAt(address) {
    const [, kind, id, user] = address.split("/").map(decoded);
    if (kind === "threads" && id) {
      // A notice's link names the user even if that is the reader, and the thread list does not.
      history.replaceState(null, "", addressOf({ conversationId: id, user }));
      return new ThreadView(this, { conversationId: id, user });
    }
    if (kind === "handoffs") return new HandoffsView(this);
    if (kind === "memory" && this.agent.memory) return new MemoryView(this);
    if (kind !== "approvals") return new WelcomeView(this);
    this.#hasQueue = true;
    return id === "decided" ? new DecidedView(this) : new WaitingView(this);
  }

  #sync() {
    if (!this.#lists) return;
    const { queue, handed } = this.#lists;
    const hasQueue = (this.#hasQueue ||= queue.total > 0);
    const hasHandoffs = (this.#hasHandoffs ||= handed.total > 0);
    const unanswered = handed.handoffs.filter((thread) => thread.unanswered).length;
    this.frame.sync({ ...this.#lists, hasQueue, hasHandoffs, unanswered });
    this.#view.sync?.(this.#lists);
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
watchPointer();
new Shell().start();
