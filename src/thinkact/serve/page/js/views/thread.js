// An open conversation, as a timeline or a plain chat, and what the user can do to it.

import { api } from "../api.js";
import { Chat } from "../chat/chat.js";
import { Unread } from "../chat/unread.js";
import { Composer } from "../composer.js";
import { askFirst } from "../dialog.js";
import { announce, button, fill, h, iconButton, randomId } from "../dom.js";
import { Follower } from "../follower.js";
import { t } from "../language.js";
import { explain } from "../problems.js";
import { showPrompt } from "../prompt.js";
import { Scroller } from "../scroller.js";
import { tabStorage } from "../storage.js";
import { Lane } from "../timeline/lane.js";
import { Totals } from "../timeline/totals.js";
import { addressOf, badge, blank, forkMark } from "./parts.js";
import { StaffBar } from "./staff_bar.js";

/** Refusals that mean that the thread has moved on without this tab. */
const STALE = ["already_decided", "not_waiting", "stale_question", "expired", "not_with_person"];
/** Events after which the model may have nothing more to write. */
const ENDINGS = ["reply", "answer", "failed", "refused"];

export class ThreadView {
  composer;
  #shell;
  /** The thread's name, and once it has loaded, its summary. */
  #thread;
  #state = "loading";
  /** False for someone who is here only to decide a call, or to reply as staff. */
  #isMine = true;
  #transcript;
  #unread;
  #follower;
  #staffBar;
  #scroller;
  #content = h("div.thread", h("p.loading", t("loading")));
  #carryOn = button(t("carryOn"), () => this.#attempt(() => this.#run(api.resume(this.#thread))));
  #stillWaits = button(t("stillWaits"), () => this.#showWaiting(), "link");
  #rename = iconButton("pencil", t("rename"), () => this.#askForTitle());
  #status = h("span.status");
  #facts = h("div", this.#rename, this.#status);
  #closing = new AbortController();
  #totals = new Totals();
  /** Whether a person had the conversation, as of the last event. */
  #wasHuman = false;
  /** Whether the last event is a stop or a failure. Calls may wait all the same, as in a fork. */
  #isStopped = false;
  /** Whether an answer has come since the last call began to wait, and has pushed that call up. */
  #isTalkedOver = false;
  #forkId = randomId();

  constructor(shell, name) {
    this.#shell = shell;
    this.#thread = name;
    this.#follower = new Follower(name, {
      connected: () => this.#connected(),
      event: (event) => this.#heard(event),
      lost: () => shell.frame.setOnline(false),
      ended: (outcome) => this.#ended(outcome),
      refused: (error) => this.#report(error),
    });
    this.composer = new Composer(addressOf(name), shell.agent, {
      send: (message, answers) => this.#send(message, answers),
      stop: () => this.#attempt(() => api.cancel(this.#thread)),
    });
    // In another user's thread, only its summary tells whether the box writes a staff reply.
    this.composer.element.hidden = Boolean(name.user) && name.user !== shell.agent.user;
    this.#staffBar = new StaffBar({
      handBack: (note, requestId) => this.#run(api.handBack(this.#thread, note, requestId)),
      changed: () => this.#update(),
    });
    this.#scroller = new Scroller(this.#content);
    const parts = [this.#scroller, this.#staffBar, this.composer];
    this.element = h("div.view", parts.map((part) => part.element));
    shell.frame.setHeading("");
    this.#load();
  }

  focus() {
    this.composer.focus();
  }

  close() {
    this.#state = "closed";
    this.#closing.abort();
    this.#follower.stop();
    this.#scroller.close();
  }

  /** Catch up with what was done elsewhere. The list may be filtered, so it cannot tell. */
  sync({ threads }) {
    if (this.#state === "unreachable") this.#load();
    if (this.#state !== "open") return;
    const listed = threads.find((thread) => addressOf(thread) === addressOf(this.#thread));
    if (listed && listed.title !== this.#thread.title) this.#update({ title: listed.title });
    if (!this.#follower.isActive) this.#follower.follow();
  }

  async #load() {
    this.#state = "loading";
    let loaded;
    try {
      loaded = await api.thread(this.#thread, this.#closing.signal);
    } catch (error) {
      return this.#showFailure(error);
    }
    const { events, unread, messages, position, ...summary } = loaded;
    const { user, mayInspect } = this.#shell.agent;
    [this.#thread, this.#state] = [summary, "open"];
    this.#isMine = !user || summary.user === user;
    this.#transcript = new (mayInspect ? Lane : Chat)(this.#actions());
    this.#unread = new Unread(this.#actions());
    for (const event of events) this.#apply(event);
    for (const event of unread) this.#unread.add(event);
    this.#follower.position = position;
    this.#rename.hidden = !this.#isMine;
    const origin = summary.forkedFrom && this.#origin();
    const ending = [this.#unread.element, h("div.ending", this.#carryOn, this.#stillWaits)];
    fill(this.#content, origin, this.#transcript.element, ending);
    this.#update();
    if (!this.#isMine && document.activeElement === document.body) this.focus();
    if (summary.running) this.#follower.follow();
  }

  /** What the transcript's buttons do, and whose thread it is. */
  #actions() {
    const thread = this.#thread;
    const { user, mayInspect } = this.#shell.agent;
    return {
      owner: thread.user !== user && thread.user,
      mayWithdraw: this.#isMine,
      takesNotes: mayInspect || !this.#isMine,
      decide: (pending, decision) => this.#decide(pending, decision),
      fork: this.#isMine && ((step) => this.#attempt(() => this.#fork(step))),
      showPrompt: (position, title) => showPrompt(title, api.prompt(thread, position)),
      readFile: (file) => api.file(thread, file),
    };
  }

  #origin() {
    const href = addressOf({ ...this.#thread, conversationId: this.#thread.forkedFrom });
    return h("p.origin", forkMark(this.#thread), this.#isMine && h("a", { href }, t("original")));
  }

  #showFailure(error) {
    if (["closed", "gone"].includes(this.#state)) return;
    this.#state = error.status === 404 ? "gone" : "unreachable";
    this.composer.element.hidden = this.#staffBar.element.hidden = true;
    this.#shell.frame.setHeading("");
    if (this.#state === "unreachable") {
      const retry = button(t("retry"), () => this.#load());
      return fill(this.#content, blank(t("notLoaded"), explain(error), retry));
    }
    this.#follower.stop();
    const kept = this.composer.keepForNewThread() && h("p", t("draftKept"));
    const start = button(t("newThread"), () => (location.hash = ""));
    fill(this.#content, blank(t("gone"), t("goneHelp"), kept, start));
  }

  /** The server sends the reply so far again, so what is here of it must go. */
  #connected() {
    this.#shell.frame.setOnline(true);
    this.#transcript.rest();
    this.#expectReply();
  }

  #apply(event) {
    const path = event.thread_id.slice(this.#thread.conversationId.length).split("/").slice(1);
    const cut = event.type === "failed" && !path.length && this.#cutShort(event);
    const owner = this.#thread.user;
    const isOwners = event.verdict === "deny" && owner !== null && event.by === owner;
    const withdrawn = event.withdrawn || isOwners;
    this.#transcript.apply({ ...event, cut, withdrawn, wasHuman: this.#wasHuman }, path);
    this.#unread.logged(event);
    this.#totals.add(event, { isTop: !path.length });
    if (!["labelled", "refused"].includes(event.type)) this.#isStopped = event.type === "failed";
    if (["answer", "paused"].includes(event.type)) this.#isTalkedOver = Boolean(event.interim);
    if (event.type === "transferred" && !path.length) this.#wasHuman = event.human;
  }

  /** The words on show when a run stopped. The server stores no half reply, so the tab does. */
  #cutShort({ position, time }) {
    const key = `own:cut:${addressOf(this.#thread)}:${position}:${time}`;
    const words = this.#transcript.draft?.words;
    if (words) tabStorage.set(key, JSON.stringify(words));
    return JSON.parse(tabStorage.get(key));
  }

  #heard(event) {
    if (event.type === "labelled") return; // a new title, which the list brings
    this.#apply(event);
    if (["delta", "output"].includes(event.type) && this.#thread.running) return;
    const pending = pendingAfter(event, this.#thread.pending);
    this.#update({ running: true, human: this.#wasHuman, pending });
    if (event.type === "transferred" && event.human) this.#attempt(() => this.#askIfStaff());
    if (!ENDINGS.includes(event.type)) this.#expectReply();
  }

  async #askIfStaff() {
    this.#update({ mayReply: (await api.thread(this.#thread)).mayReply });
  }

  #expectReply() {
    if (this.#thread.running && !this.#thread.human) this.#transcript.expectReply();
  }

  #ended({ status, answer, pending }) {
    const wasRunning = this.#thread.running;
    this.#update({ status, pending, running: false });
    if (!wasRunning) return;
    announce(answer || pending[0]?.question || t(`status.${status}`));
    this.#shell.refresh();
  }

  #update(changes) {
    if (this.#state !== "open") return;
    const { title, status, running, pending } = Object.assign(this.#thread, changes);
    const totals = this.#totals.words;
    const marks = [forkMark(this.#thread), badge(this.#thread)];
    fill(this.#status, totals && h("span.totals", totals), marks);
    const owner = !this.#isMine && this.#thread.user;
    const heading = [owner, title || t("untitled")].filter(Boolean).join(" · ");
    this.#shell.frame.setHeading(heading, this.#facts);
    if (!running) this.#transcript.settle();
    this.#staffBar.update(this.#thread, this.#isMine);
    this.#updateComposer();
    const isStopped = this.#isStopped || ["failed", "cancelled"].includes(status);
    this.#carryOn.hidden = running || !this.#isMine || !isStopped;
    this.#stillWaits.hidden = running || !pending.length || !this.#isTalkedOver;
  }

  #showWaiting() {
    const form = this.#content.querySelector("form.decision");
    form?.focus({ preventScroll: true });
    form?.scrollIntoView({ block: "center" });
  }

  #updateComposer() {
    const { running, pending, human } = this.#thread;
    const { isReplying } = this.#staffBar;
    this.composer.element.hidden = !(this.#isMine || isReplying);
    if (isReplying) {
      // With a `question` of its own, a reply is never sent as the user's after a hand-back.
      const hint = t("hint.reply");
      return this.composer.update({ isRunning: false, question: "staff", hint, takesFiles: false });
    }
    const question = pending.find(({ kind }) => kind === "question")?.id ?? null;
    const isRunning = running && !human;
    const state = question ? "answer" : isRunning ? "steer" : pending.length && "waiting";
    this.composer.update({ isRunning, question, hint: t(`hint.${state || "message"}`) });
  }

  async #send(message, answers) {
    const [thread, { isReplying }] = [this.#thread, this.#staffBar];
    await this.#run(isReplying ? api.reply(thread, message) : api.send(thread, message, answers));
    if (this.#state !== "open") return;
    const { text, files, requestId } = message;
    const type = isReplying ? "staff_reply" : "message";
    this.#unread.add({ type, text, files, request_id: requestId });
    this.#update({ pending: pendingAfter({ answers }, this.#thread.pending) });
    this.#scroller.toEnd();
  }

  async #decide(pending, decision) {
    try {
      await this.#run(api.decide(this.#thread, pending.id, decision));
    } catch (error) {
      // The reader may have left, and must still learn that the decision was not taken.
      if (this.#state === "closed") this.#report(error);
      throw error;
    }
  }

  /** Follow the run that a request starts. */
  async #run(request) {
    try {
      await request;
    } catch (error) {
      if (error.status === 404) this.#showFailure(error);
      if (this.#state === "open" && STALE.includes(error.details.code)) this.#follower.follow();
      throw error;
    }
    if (this.#state !== "open") return; // if it is still loading, the next `sync` follows the run
    this.#update({ running: true });
    this.#follower.follow();
    this.#shell.refresh();
    if (document.activeElement.matches("body, .decision")) this.composer.focus();
  }

  async #fork(step) {
    location.hash = addressOf(await api.fork(this.#thread, step, `${this.#forkId}-${step}`));
    this.#shell.frame.toast(t("forked"));
  }

  #askForTitle() {
    const input = h("input", { required: true, maxlength: 200, value: this.#thread.title });
    const act = async () => {
      if (!input.value.trim()) throw new Error(t("refusal.blank"));
      this.#update({ title: (await api.rename(this.#thread, input.value.trim())).title });
      this.#shell.refresh();
    };
    const content = h("label", t("title"), input);
    askFirst({ title: t("rename"), content, action: t("save"), look: "primary", act });
    input.select();
  }

  async #attempt(action) {
    try {
      await action();
    } catch (error) {
      this.#report(error);
    }
  }

  #report(error) {
    if (error.status === 404 && this.#state !== "closed") this.#showFailure(error);
    else if (this.#shell.agent) this.#shell.frame.toast(explain(error));
  }
}

/** What waits after an event. A message can be sent in mid-run, and must know what it answers. */
function pendingAfter(event, pending) {
  const ended = event.pending_id ?? event.answers ?? event.pending?.id;
  const finished = event.type === "call_finished" && event.call.id;
  const left = pending.filter(({ id, call }) => id !== ended && call?.id !== finished);
  return event.type === "paused" ? [...left, event.pending] : left;
}
