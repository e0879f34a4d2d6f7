// One agent's events as a timeline. A sub-agent or a block of code has its own, inside its call.

import { folded, h, icon } from "../dom.js";
import { count, moment, t } from "../language.js";
import { pictures } from "../text/links.js";
import { markdown } from "../text/markdown.js";
import { copyButton, longText } from "../text/plain.js";
import { CallView } from "./call.js";
import { Draft } from "./draft.js";
import { Step } from "./step.js";

export class Lane {
  #actions;
  #nested;
  /** The calls of the latest step, by id. No earlier call can get another event. */
  #calls = new Map();
  #step = null;
  #steps = { inThread: 0, inTurn: 0 };
  #draft = null;

  /** `actions` has `decide`, `fork` and `showPrompt`. */
  constructor(actions, { nested = false } = {}) {
    this.element = h(nested ? "div.lane.nested" : "div.lane");
    this.#actions = actions;
    this.#nested = nested;
  }

  /** `path` holds the ids of the calls that lead down to the event's own lane. */
  apply(event, path, position) {
    if (path.length) {
      const open = () => new Lane(this.#actions, { nested: true });
      this.#calls.get(path[0])?.inner(open).apply(event, path.slice(1), position);
      return;
    }
    switch (event.type) {
      case "delta":
        return this.think().add(event.channel, event.text);
      case "retrying":
        return this.think().restart(event.reason);
      case "message":
        if (event.answers) return this.#waitingFor(event.answers)?.decided(event);
        return this.#message(event);
      case "reply":
        return this.#reply(event, position);
      case "call_started":
        return this.#viewOf(event.call).started();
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
        this.rest();
        if (event.error === "cancelled") return this.#add(notice("quiet", t("stopped")));
        return this.#add(notice("danger", event.error, event.message));
    }
  }

  /** Whether a call is open, so that the model is not being asked. */
  get isCalling() {
    return [...this.#calls.values()].some((call) => call.isOpen);
  }

  /** The reply that is being written. */
  think() {
    if (!this.#draft) {
      this.#draft = new Draft();
      this.element.append(this.#draft.element);
    }
    return this.#draft;
  }

  /** Drop provisional text, here and below. */
  rest() {
    this.#draft?.element.remove();
    this.#draft = null;
    for (const call of this.#calls.values()) call.lane?.rest();
  }

  /** Show, in place of their forms, that the approvals not among `ids` are for someone else. */
  restrictTo(ids) {
    for (const call of this.#calls.values()) call.restrictTo(ids);
  }

  /** Withdraw the forms of calls that will now never be decided. */
  close() {
    for (const call of this.#calls.values()) call.close();
  }

  #add(element) {
    this.element.insertBefore(element, this.#draft?.element ?? null);
  }

  /** The calls of a block of code belong to no step, and appear as the block reaches them. */
  #viewOf(call, parent = this.element) {
    if (!this.#calls.has(call.id)) {
      const view = new CallView(call, this.#actions.decide);
      this.#calls.set(call.id, view);
      parent.append(view.element);
    }
    return this.#calls.get(call.id);
  }

  #waitingFor(pendingId) {
    return [...this.#calls.values()].find((call) => call.pendingId === pendingId);
  }

  #message({ text, images, time }) {
    // A sub-agent's task is already in view, as its call's argument.
    if (this.#nested) return;
    if (!this.isCalling) this.#steps.inTurn = 0;
    const attributes = { "aria-label": t("you"), title: moment(time) };
    this.#add(h("article.said", attributes, longText(text, { lines: 30 }), pictures(images)));
  }

  #reply(event, position) {
    this.rest();
    const step = ++this.#steps.inThread;
    const number = ++this.#steps.inTurn;
    this.#step = new Step(event, number, {
      // No model was asked for an imported reply, which has no `written` form.
      showPrompt: event.written && (() => this.#actions.showPrompt(position, number)),
      fork: !this.#nested && (() => this.#actions.fork(step)),
    });
    this.#calls.clear();
    for (const call of event.calls) this.#viewOf(call, this.#step.element);
    this.#add(this.#step.element);
  }

  #answer({ answer }) {
    this.rest();
    const step = this.#step?.isBare ? this.#step : null;
    this.#step = null;
    if (this.#nested) {
      // The answer itself follows, as the observation of the call.
      return step?.markAnswered();
    }
    const footer = h("footer.facts", step?.giveUpFacts(), copyButton(answer));
    this.#add(h("article.answer", { "aria-label": t("answer") }, markdown(answer), footer));
  }
}

const aside = (title, text) => folded(title, () => longText(text, { lines: 30 }), "folded.aside");

function notice(tone, title, detail) {
  const text = h("div", h("strong", title), detail && longText(detail));
  return h(`div.notice.${tone}`, icon(tone === "quiet" ? "stop" : "alert"), text);
}
