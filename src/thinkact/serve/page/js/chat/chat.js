// A thread as a plain chat, for someone who is not shown the agent's steps.

import { h } from "../dom.js";
import { t } from "../language.js";
import { fileList } from "../text/files.js";
import { CallView } from "../timeline/call.js";
import { Draft, cutReply } from "../timeline/draft.js";
import { Messages, answerView, handoff, notice } from "./messages.js";
import { QuestionView, VeiledView } from "./waits.js";

export class Chat {
  element = h("div.chat");
  /** The sign of work, and the answer so far. */
  draft = null;
  #actions;
  #messages;
  /** The views of what has waited in this turn, by the id of what is pending. */
  #waits = new Map();
  /** Those of them that show a call, by its id. */
  #calls = new Map();
  /** The files that this turn has shown. A sub-agent's come again with its own result. */
  #made = new Set();

  constructor(actions) {
    this.#actions = actions;
    this.#messages = new Messages(actions);
  }

  apply(event) {
    switch (event.type) {
      case "delta":
        return this.expectReply().add(event.channel, event.text);
      case "retrying":
        return this.expectReply().restart("");
      case "message":
        this.#waits.get(event.answers)?.decided(event);
        return this.#say(event);
      case "refused":
      case "staff_reply":
        return this.#say(event);
      case "transferred":
        this.rest();
        return this.#add(handoff(event));
      case "paused":
        return this.#paused(event.pending);
      case "decided":
        return this.#decided(event);
      case "call_started":
        return this.#calls.get(event.call.id)?.started();
      case "call_finished":
        this.#calls.get(event.call.id)?.finished(event);
        return this.#showFiles(event.files);
      case "files":
        return this.#showFiles(event.files);
      case "answer":
        return this.#answer(event);
      case "failed":
        this.settle();
        if (event.cut) this.#add(cutReply(event.cut));
        if (event.error === "cancelled") return this.#add(notice("quiet", t("stopped")));
        return this.#add(notice("danger", t("refusal.failed")));
    }
  }

  expectReply() {
    if (!this.draft) this.element.append((this.draft = new Draft({ plain: true })).element);
    return this.draft;
  }

  /** Drop provisional text. */
  rest() {
    this.draft?.element.remove();
    this.draft = null;
  }

  /** The run is at rest. */
  settle() {
    this.rest();
    for (const call of this.#calls.values()) call.settle();
  }

  #add(element) {
    this.element.insertBefore(element, this.draft?.element ?? null);
  }

  #say(message) {
    this.#add(this.#messages.next(message));
  }

  #showFiles(files) {
    const keyOf = ({ digest, name }) => digest + name;
    const fresh = files.filter((file) => !this.#made.has(keyOf(file)));
    for (const file of fresh) this.#made.add(keyOf(file));
    if (fresh.length) this.#add(fileList(fresh, this.#actions.readFile));
  }

  #paused(pending) {
    this.rest();
    const view = this.#viewFor(pending);
    view.paused(pending);
    this.#waits.set(pending.id, view);
    this.#add(view.element);
  }

  #viewFor({ kind, call }) {
    if (kind === "question") return new QuestionView(this.#actions);
    if (!call) return new VeiledView(this.#actions);
    const view = new CallView(call, this.#actions, { brief: true });
    this.#calls.set(call.id, view);
    return view;
  }

  #decided(event) {
    const view = this.#waits.get(event.pending_id);
    view?.decided(event);
    if (view instanceof QuestionView && event.verdict === "provide") this.#say(event);
  }

  /** After an `interim` answer, calls go on waiting. */
  #answer({ answer, interim }) {
    this.rest();
    this.#made.clear();
    if (!interim) this.#endTurn();
    this.#add(answerView(answer));
  }

  #endTurn() {
    this.settle();
    for (const view of this.#waits.values()) if (view.pendingId) view.close();
    this.#waits.clear();
    this.#calls.clear();
  }
}
