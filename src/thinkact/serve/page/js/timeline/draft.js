// The reply that is still arriving. The stored step replaces it.

import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { markdown } from "../text/markdown.js";
import { row } from "./step.js";

const THOUGHT_TAIL = 2000;

export class Draft {
  #title = h("span.title", t("thinking"));
  #thought = h("div");
  #body = h("div.answer");
  #texts = { thought: "", text: "", answer: "" };
  #isDue = false;
  #delay = 0;

  element = h(
    "div.draft",
    h("section.step", h("header.facts", this.#title), this.#thought),
    this.#body,
  );

  add(channel, text) {
    this.#texts[channel] += text;
    if (this.#isDue) return;
    this.#isDue = true;
    setTimeout(() => this.#paint(), this.#delay);
  }

  restart(reason) {
    this.#texts = { thought: "", text: "", answer: "" };
    fill(this.#title, t("retrying", { reason: reason.slice(0, 200) }));
    this.#paint();
  }

  #paint() {
    this.#isDue = false;
    if (!this.element.isConnected) return;
    const started = performance.now();
    const { thought, text, answer } = this.#texts;
    const tail = thought.length > THOUGHT_TAIL ? `…${thought.slice(-THOUGHT_TAIL)}` : thought;
    fill(this.#thought, thought && row(t("thought"), h("div.thought", markdown(tail))));
    // Text that proves to be the answer comes again as the answer.
    const reply = text.includes(answer) ? text : answer;
    fill(this.#body, reply && markdown(reply));
    // The longer the reply, the less often it is drawn, so that typing never waits on it.
    this.#delay = 40 + 10 * (performance.now() - started);
  }
}
