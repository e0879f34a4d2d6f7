// An open conversation: its timeline, and what the user can do to it.

import { api } from "../api.js";
import { Composer } from "../composer.js";
import { announce, button, fill, h } from "../dom.js";
import { Follower } from "../follower.js";
import { count, t } from "../language.js";
import { showPrompt } from "../prompt.js";
import { Scroller } from "../scroller.js";
import { Lane } from "../timeline/lane.js";
import { addressOf, badge, blank } from "./parts.js";

export class ThreadView {
  #shell;
  #id;
  #lane;
  #follower;
  #scroller;
  #content;
  #ending = h("div.ending");
  #closing = new AbortController();
  /** As the thread list has it. Null until the thread has loaded. */
  #summary = null;
  #totals = { steps: 0, tokens: 0 };
  #following = Promise.resolve();
  #deciding = Promise.resolve();
  #stops = 0;

  constructor(shell, id) {
    this.#shell = shell;
    this.#id = id;
    this.#lane = new Lane({
      decide: (pending, decision) => this.#decide(pending, decision),
      fork: (step) => this.#attempt(() => this.#fork(step)),
      showPrompt: (position, number) => showPrompt(number, api.prompt(id, position)),
    });
    this.#follower = new Follower(id, {
      connected: () => this.#connected(),
      event: (event) => this.#heard(event),
      lost: () => shell.setOnline(false),
      ended: (outcome) => this.#ended(outcome),
    });
    this.composer = new Composer(id, {
      send: (text, requestId) => this.#run(api.send(id, text, requestId)),
      stop: () => this.#attempt(() => this.#stop()),
    });
    this.#content = h("div.thread", h("p.loading", t("loading")));
    this.#scroller = new Scroller(this.#content);
    this.element = h("div.view", this.#scroller.element, this.composer.element);
    shell.setHeading("");
    this.#load();
  }

  close() {
    this.#closing.abort();
    this.#follower.stop();
    this.#scroller.close();
  }

  /** Catch up if the list shows that someone else has moved the thread on. */
  sync({ threads }) {
    const listed = threads.find(({ conversationId }) => conversationId === this.#id);
    if (!listed || !this.#summary || this.#summary.running) return;
    const ids = ({ pending }) => pending.map(({ id }) => id).join();
    const hasChanged = listed.updated > this.#summary.updated || ids(listed) !== ids(this.#summary);
    this.#summary.updated = listed.updated;
    if (hasChanged || listed.running) this.#follow();
  }

  get #isClosed() {
    return this.#closing.signal.aborted;
  }

  async #load() {
    let thread;
    try {
      thread = await api.thread(this.#id, this.#closing.signal);
    } catch (error) {
      return this.#showFailure(error);
    }
    const { conversationId, title, status, running, updated, pending } = thread;
    this.#summary = { conversationId, title, status, running, updated, pending };
    for (const event of thread.events) this.#apply(event);
    this.#follower.position = thread.events.length;
    this.#lane.restrictTo(thread.mayDecide);
    this.composer.element.hidden = false;
    fill(this.#content, this.#lane.element, this.#ending);
    this.#update();
    if (running) this.#follow();
  }

  #showFailure(error) {
    this.composer.element.hidden = true;
    const start = button(t("newThread"), () => (location.hash = ""));
    const retry = button(t("retry"), () => this.#load());
    if (error.status === 404) fill(this.#content, blank(t("gone"), t("goneHelp"), start));
    else fill(this.#content, blank(t("notLoaded"), error.message, retry));
  }

  #follow() {
    if (this.#isClosed) return;
    this.#following = this.#attempt(() => this.#follower.follow());
  }

  /** The server sends the reply so far again, so what is here of it must go. */
  #connected() {
    this.#shell.setOnline(true);
    this.#lane.rest();
    this.#expectReply();
  }

  #apply(event) {
    const path = event.thread_id.slice(this.#id.length).split("/").slice(1);
    this.#lane.apply(event, path, event.position);
    if (event.type === "reply" && !path.length) this.#totals.steps += 1;
    if (event.usage) this.#totals.tokens += event.usage.input_tokens + event.usage.output_tokens;
  }

  #heard(event) {
    this.#apply(event);
    if (event.type === "delta" && this.#summary.running) return;
    this.#update({ running: true });
    if (["message", "call_finished", "unreadable"].includes(event.type)) this.#expectReply();
  }

  #expectReply() {
    if (this.#summary.running && !this.#lane.isCalling) this.#lane.think();
  }

  #ended({ status, answer, pending }) {
    this.#lane.rest();
    const wasRunning = this.#summary.running;
    this.#update({ status, pending, running: false });
    if (!wasRunning) return;
    announce(answer || pending[0]?.question || t(`status.${status}`));
    this.#shell.refresh();
    if (this.#shell.user && pending.some(({ kind }) => kind === "approval")) {
      this.#attempt(async () => this.#lane.restrictTo((await api.thread(this.#id)).mayDecide));
    }
  }

  #update(changes) {
    if (this.#isClosed) return;
    const { title, status, running, pending } = Object.assign(this.#summary, changes);
    const { steps, tokens } = this.#totals;
    const totals = t(steps === 1 ? "totalsOfOne" : "totals", { steps, tokens: count(tokens) });
    const facts = [steps > 0 && h("span.totals", totals), badge(this.#summary)];
    this.#shell.setHeading(title || t("untitled"), facts);
    this.#content.classList.toggle("running", running);
    const asked = pending.some(({ kind }) => kind === "question") ? "answer" : "held";
    const hint = t(`hint.${pending.length && !running ? asked : "message"}`);
    this.composer.update({ isRunning: running, hint });
    const canResume = !running && ["failed", "cancelled"].includes(status);
    const resume = () => this.#attempt(() => this.#run(api.resume(this.#id)));
    fill(this.#ending, canResume && button(t("carryOn"), resume));
  }

  /** Follow the run that a request starts. */
  async #run(request) {
    await request;
    this.#update({ running: true });
    this.#follow();
    this.#scroller.toEnd();
    this.#shell.refresh();
    if (document.activeElement.matches("body, .decision")) this.composer.focus();
  }

  /** A running thread takes no decision, so each waits for the run that the last one started. */
  #decide(pending, decision) {
    const stops = this.#stops;
    const sent = this.#deciding.then(async () => {
      while (this.#summary.running && !this.#isClosed && stops === this.#stops) {
        await Promise.all([this.#following, new Promise((resolve) => setTimeout(resolve, 100))]);
      }
      if (stops !== this.#stops) throw new Error(t("notSent"));
      await this.#run(api.decide(this.#id, { [pending.id]: decision }));
    });
    this.#deciding = sent.catch(() => {});
    return sent;
  }

  async #stop() {
    this.#stops += 1;
    await api.cancel(this.#id);
  }

  async #fork(step) {
    location.hash = addressOf((await api.fork(this.#id, step)).conversationId);
    this.#shell.toast(t("forked"));
  }

  async #attempt(action) {
    try {
      await action();
    } catch (error) {
      if (error.status === 404) this.#showFailure(error);
      else this.#shell.toast(error.message);
    }
  }
}
