// One call: the action, any decision on it, a sub-agent's lane, and the observation.

import { fill, h } from "../dom.js";
import { duration, t } from "../language.js";
import { pictures } from "../text/links.js";
import { codeBlock, markdown } from "../text/markdown.js";
import { argumentList, longText, revealed } from "../text/plain.js";
import { decisionForm } from "./decision.js";
import { row } from "./step.js";

const LINES = 6;
const LINES_TO_APPROVE = 200;

export class CallView {
  isOpen = true;
  pendingId = null;
  lane = null;
  #call;
  #decide;
  #action;
  #state = h("span.state");
  #arguments = h("div");
  #form = null;

  constructor(call, decide) {
    this.#call = call;
    this.#decide = decide;
    this.element = h("div.call");
    if (this.#isQuestion) {
      const question = markdown(String(call.arguments.question ?? ""));
      this.#action = h("div.question", question);
      this.element.append(row(t("question"), this.#action));
      return;
    }
    const head = h("div.head", h("code.name", revealed(call.name)), this.#state);
    this.#action = h("div.action", head, this.#arguments);
    this.element.append(row(t("action"), this.#action));
    this.#show(call.arguments, LINES);
  }

  get #isQuestion() {
    return this.#call.name === "ask_user";
  }

  inner(open) {
    if (!this.lane) {
      this.lane = open();
      this.element.append(this.lane.element);
    }
    return this.lane;
  }

  started() {
    this.#mark("running");
  }

  paused(pending) {
    this.#withdraw();
    this.pendingId = pending.id;
    this.#mark("waiting");
    if (!this.#isQuestion) this.#show(pending.call.arguments, LINES_TO_APPROVE);
    this.#form = decisionForm(pending, (decision) => this.#decide(pending, decision));
    this.#action.append(this.#form);
  }

  /** Takes a `decided` event, or the user's message that answers a question. */
  decided({ verdict = "provide", by, arguments: edit, text, images }) {
    this.#withdraw();
    this.#mark("");
    if (this.#isQuestion) {
      const refusal = verdict === "deny" && h("span.faint", t("declined"));
      this.element.append(row(t("you"), h("div.reply", refusal, longText(text), pictures(images))));
      return;
    }
    this.#show(edit ?? this.#call.arguments, LINES);
    // "api" is what a server that does not know its users records.
    const who = by && by !== "api" && ` · ${t("by", { name: by })}`;
    this.#action.append(h(`div.verdict.${verdict}`, t(`verdict.${edit ? "edit" : verdict}`), who));
  }

  finished({ output, outcome, images, seconds }) {
    this.close();
    if (this.#isQuestion) return;
    this.#mark(outcome, outcome === "ok" ? duration(seconds) : t(`outcome.${outcome}`));
    const text = output ? longText(output) : !images.length && h("span.faint", t("noOutput"));
    this.element.append(row(t("observation"), h("div.output", text, pictures(images))));
  }

  restrictTo(ids) {
    this.lane?.restrictTo(ids);
    if (!this.pendingId || ids.includes(this.pendingId)) return;
    this.#form.remove();
    this.#form = h("p.decision.faint", t("notYours"));
    this.#action.append(this.#form);
  }

  close() {
    this.isOpen = false;
    this.#withdraw();
    this.#mark("");
    this.lane?.rest();
    this.lane?.close();
  }

  #withdraw() {
    this.pendingId = null;
    this.#form?.remove();
  }

  #mark(state, words = state && t(`outcome.${state}`)) {
    this.element.dataset.state = state;
    this.#state.textContent = words;
  }

  #show(values, lines) {
    const { code, ...others } = values;
    if (this.#call.name === "run_python" && typeof code === "string") {
      const block = codeBlock(code, "python", { lines: Math.max(lines, 20), show: revealed });
      fill(this.#arguments, block, argumentList(others, lines));
    } else {
      fill(this.#arguments, argumentList(values, lines));
    }
  }
}
