// What a chat and a timeline both show: messages with their days, answers, hand-offs and notices.

import { folded, h, icon } from "../dom.js";
import { clock, day, moment, t } from "../language.js";
import { fileList } from "../text/files.js";
import { pictures } from "../text/links.js";
import { markdown } from "../text/markdown.js";
import { copyButton, longText } from "../text/plain.js";

/** Makes a thread's messages in order, with the day above the first message of each day. */
export class Messages {
  #actions;
  #day;

  constructor(actions) {
    this.#actions = actions;
  }

  next(event) {
    const isNewDay = day(event.time) !== this.#day;
    this.#day = day(event.time);
    const time = h("time", { title: moment(event.time) }, clock(event.time));
    const element = message(event, this.#actions, time);
    if (isNewDay) element.prepend(h("p.day", this.#day));
    return element;
  }
}

/** A user's message, a timer's, a refused one or a reply from the staff, with a note under it. */
export function message(event, { owner, readFile }, note) {
  const { type, kind, text, images, files, by } = event;
  if (type === "refused") {
    return h("div.message", notice("warning", t("messageRefused"), longText(event.answer)));
  }
  if (kind === "timer") {
    // Only inspectors get its text, which is written for the model.
    const detail = text && folded(t("timerText"), () => longText(text), "folded.aside");
    return h("div.message", divider("bell", t("timer"), note), detail);
  }
  const words = text && longText(text, { lines: 30 });
  if (type === "staff_reply") {
    const name = [t("staff"), by !== "api" && by].filter(Boolean).join(" · ");
    return h("div.message.staff", h("p.speaker", name), h("article.replied", words), note);
  }
  const content = [words, pictures(images), fileList(files, readFile)];
  return h("div.message", h("article.said", { "aria-label": owner || t("you") }, content), note);
}

/** The agent's answer, with any `facts` of the step that gave it. */
export function answerView(answer, facts) {
  const footer = h("footer.facts", facts, copyButton(answer));
  return h("article.answer", { "aria-label": t("answer") }, markdown(answer), footer);
}

/** A `transferred` event, given whether a person had the conversation before it. */
export function handoff({ human, wasHuman, to, reason, by }) {
  const title = human ? "toPerson" : wasHuman ? "handedBack" : to ? "toAgent" : "toFirstAgent";
  const actor = by && by !== "api" && h("span", `· ${t("by", { name: by })}`);
  const line = divider(human || wasHuman ? "person" : "fork", t(title, { name: to }), actor);
  return h("div.handoff", line, reason && h("div.faint", longText(reason)));
}

const divider = (mark, words, more) => h("p.divider", icon(mark), h("span", words), more);

export function notice(tone, title, ...details) {
  const text = h("div", h("strong", title), details);
  return h(`div.notice.${tone}`, icon(tone === "quiet" ? "stop" : "alert"), text);
}
