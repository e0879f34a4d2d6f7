// One agent's events as a timeline. A sub-agent or a block of code has its own, inside its call.

import { Messages, answerView, handoff, notice } from "../chat/messages.js";
import { button, folded, h, icon } from "../dom.js";
import { count, t } from "../language.js";
import { longText } from "../text/plain.js";
import { CallView } from "./call.js";
import { Draft, cutReply } from "./draft.js";
import { Step } from "./step.js";

export class Lane {
  /** The reply that is being written. */
  draft = null;
  #actions;
  #nested;
  /** By id: the calls of the latest step, and earlier ones that are still open. */
  #calls = new Map();
  #step = null;
  #steps = { inThread: 0, inTurn: 0 };
  #messages;

  /** `actions` has `decide`, `fork`, `showPrompt` and `readFile`, and says whose thread it is. */
  constructor(actions, { nested = false } = {}) {
    this.element = h(nested ? "div.lane.nested" : "div.lane");
    this.#actions = actions;
    this.#nested = nested;
    this.#messages = new Messages(actions);
  }

  /** `path` holds the ids of the calls that lead down to the event's own lane. */
  apply(event, path) {
    if (path.length) {
      const open = () => new Lane(this.#actions, { nested: true });
      this.#calls.get(path[0])?.inner(open).apply(event, path.slice(1));
      return;
    }
    switch (event.type) {
      case "delta":
        return this.#think().add(event.channel, event.text);
      case "retrying":
        return this.#think().restart(event.reason);
      case "message":
        if (event.answers) return this.#waitingFor(event.answers)?.decided(event);
        return this.#message(event);
      case "refused":
      case "staff_reply":
        return this.#add(this.#messages.next(event));
      case "transferred":
        this.rest();
        return this.#add(handoff(event));
      case "deferred":
        for (const call of this.#calls.values()) call.isDeferred = true;
        return;
      case "reply":
        return this.#reply(event);
      case "call_started":
        return this.#viewOf(event.call).started();
      case "output":
        return this.#calls.get(event.call.id)?.printed(event.text);
      case "call_finished":
        return this.#viewOf(event.call).finished(event);
      case "paused":
        return this.#viewOf(event.pending.call).paused(event.pending);
      case "decided":
        return this.#waitingFor(event.pending_id)?.decided(event);
      case "unreadable":
        return this.#step?.unreadable(event);
      case "answer":
        return this.#answer(event);
      case "note":
        return this.#add(aside(t(`note.${event.kind}`), event.text));
      case "compacted":
        return this.#add(aside(t("compacted", { count: count(event.messages) }), event.summary));
      case "limit":
        return this.#add(notice("warning", t(`limit.${event.reason}`)));
      case "failed":
        return this.#failed(event);
    }
  }

  /** The calls whose results the model must have before it is asked again. */
  get #awaited() {
    return [...this.#calls.values()].filter((call) => call.isOpen && !call.isDeferred);
  }

  /** Whether the model is being asked, here or in a sub-agent. */
  get #isAsking() {
    return !this.#awaited.length || this.#awaited.some((call) => call.lane?.#isAsking);
  }

  expectReply() {
    if (!this.#awaited.length) this.#think();
  }

  /** Drop provisional text, here and below. */
  rest() {
    this.draft?.element.remove();
    this.draft = null;
    for (const call of this.#calls.values()) call.lane?.rest();
  }

  /** The run is at rest. */
  settle() {
    this.rest();
    for (const call of this.#calls.values()) call.settle();
  }

  /** Withdraw the forms of calls that will now never be decided. */
  close() {
    for (const call of this.#calls.values()) call.close();
  }

  #think() {
    if (!this.draft) this.element.append((this.draft = new Draft()).element);
    return this.draft;
  }

  #add(element) {
    this.element.insertBefore(element, this.draft?.element ?? null);
  }

  /** The calls of a block of code belong to no step, and appear as the block reaches them. */
  #viewOf(call, parent = this.element) {
    if (!this.#calls.has(call.id)) {
      const view = new CallView(call, this.#actions);
      this.#calls.set(call.id, view);
      parent.append(view.element);
    }
    return this.#calls.get(call.id);
  }

  #waitingFor(pendingId) {
    return [...this.#calls.values()].find((call) => call.pendingId === pendingId);
  }

  #message(event) {
    // A sub-agent's task is already in view, as its call's argument.
    if (this.#nested) return;
    if (!event.steers && !this.#awaited.length) this.#steps.inTurn = 0;
    this.#add(this.#messages.next(event));
  }

  #reply(event) {
    this.rest();
    const { showPrompt, fork } = this.#actions;
    const step = ++this.#steps.inThread;
    const number = ++this.#steps.inTurn;
    this.#step = new Step(event, number, {
      // No model was asked for an imported reply, which has no `written` form.
      showPrompt: event.written && (() => showPrompt(event.position, t("promptOf", { number }))),
      fork: !this.#nested && fork && (() => fork(step)),
    });
    for (const [id, call] of this.#calls) if (!call.isOpen) this.#calls.delete(id);
    for (const call of event.calls) this.#viewOf(call, this.#step.element);
    this.#add(this.#step.element);
  }

  #failed({ error, message, position, cut }) {
    const wasAsking = this.#isAsking;
    this.settle();
    if (cut) this.#add(cutReply(cut));
    if (error === "cancelled") return this.#add(notice("quiet", t("stopped")));
    const show = () => this.#actions.showPrompt(position, t("failedPrompt"));
    const request = wasAsking && button([icon("prompt"), t("showFailedPrompt")], show, "link");
    this.#add(notice("danger", error, message && longText(message), request));
  }

  #answer({ answer, refused }) {
    this.rest();
    const step = this.#step?.isBare ? this.#step : null;
    this.#step = null;
    if (this.#nested) {
      // The answer itself follows, as the observation of the call.
      return step?.markAnswered();
    }
    if (refused) this.#add(notice("warning", t("answerRefused")));
    this.#add(answerView(answer, step?.giveUpFacts()));
  }
}

const aside = (title, text) => folded(title, () => longText(text, { lines: 30 }), "folded.aside");
