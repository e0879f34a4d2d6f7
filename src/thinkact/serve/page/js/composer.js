// The message box, with Send, or Stop while the thread runs.

import { h, icon, submitOnEnter } from "./dom.js";
import { t } from "./language.js";
import { tabStorage } from "./storage.js";

export class Composer {
  #input = h("textarea", { rows: 1, "aria-label": t("message"), onkeydown: submitOnEnter });
  #send = h("button.primary", { "aria-label": t("send"), title: t("send") }, icon("send"));
  #stop = h("button.plain", { type: "button", hidden: true }, icon("stop"), t("stop"));
  #problem = h("p.problem", { role: "alert" });
  #draftKey;
  #isSending = false;
  /** The last message that failed. Sent again it keeps its id, in case it did arrive. */
  #attempt = null;

  /** `send(text, requestId)` throws if the message was not taken, and the text then stays. */
  constructor(threadId, { send, stop }) {
    this.#draftKey = `draft:${threadId ?? ""}`;
    this.#input.value = tabStorage.get(this.#draftKey) ?? "";
    this.#input.addEventListener("input", () => this.#edited());
    this.#stop.addEventListener("click", () => {
      this.focus();
      stop();
    });
    const onsubmit = (event) => {
      event.preventDefault();
      this.#submit(send);
    };
    const box = h("div.box", this.#input, this.#send, this.#stop);
    this.element = h("form.composer", { onsubmit }, this.#problem, box);
    this.update({ isRunning: false });
    this.#edited();
  }

  update({ isRunning, hint = t("hint.message") }) {
    this.#send.hidden = isRunning;
    this.#stop.hidden = !isRunning;
    this.#input.placeholder = hint;
  }

  /** Not on a touch screen, where that would raise the keyboard. */
  focus() {
    if (matchMedia("(pointer: coarse)").matches) return;
    this.#input.focus({ preventScroll: true });
  }

  report(message) {
    this.#problem.textContent = message;
  }

  #edited() {
    tabStorage.set(this.#draftKey, this.#input.value);
    this.#send.disabled = !this.#input.value.trim();
  }

  async #submit(send) {
    const text = this.#input.value.trim();
    if (!text || this.#isSending || this.#send.hidden) return;
    if (this.#attempt?.text !== text) this.#attempt = { text, id: randomId() };
    this.#isSending = this.#input.readOnly = true;
    this.report("");
    try {
      await send(text, this.#attempt.id);
      this.#attempt = null;
      this.#input.value = "";
      this.#edited();
    } catch (error) {
      this.report(error.message);
    } finally {
      this.#isSending = this.#input.readOnly = false;
    }
  }
}

// `crypto.randomUUID` is missing on a plain-HTTP address.
const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
