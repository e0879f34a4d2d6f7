// One call in a manager's queue: its conversation, its decision, and how it came out.

import { api } from "../api.js";
import { h, sleep } from "../dom.js";
import { dayAndClock, moment } from "../language.js";
import { explain } from "../problems.js";
import { CallView } from "../timeline/call.js";
import { addressOf, forkMark } from "../views/parts.js";
import { Conversation } from "./conversation.js";

export class Card {
  #shell;
  #card;
  #call;
  #conversation;
  #side;
  #isInSight = false;
  #isStale = true;
  #reads = 0;

  /** `card` is as the server lists it. */
  constructor(shell, card) {
    this.#shell = shell;
    this.#card = { ...card, decision: null, outcome: null };
    const decide = (_pending, decision) => this.#decide(decision);
    const actions = { decide, owner: card.user, takesNotes: true };
    this.#call = new CallView(card.call, actions, { brief: true });
    this.#call.paused(card);
    this.#conversation = new Conversation(card, addressOf(card));
    this.#side = h("div.side", this.#call.element);
    const title = h("h2", forkMark(card), card.user, h("span.faint", ` · ${card.title}`));
    const time = h("time", { title: moment(card.time) }, dayAndClock(card.time));
    const header = h("header", title, time);
    this.element = h("section.request", header, this.#conversation.element, this.#side);
    this.#show(card);
  }

  get isWaiting() {
    return this.#call.pendingId !== null;
  }

  get #isSettled() {
    return ![null, "running"].includes(this.#card.outcome);
  }

  /** A thread is read only while its card is on the screen, as a queue may have hundreds. */
  setInSight(isInSight) {
    this.#isInSight = isInSight;
    if (isInSight && this.#isStale) this.#read();
  }

  /** `listed` is the card as the list of waiting calls now has it, if it does. */
  sync(listed) {
    this.#isStale ||= listed ? listed.updated !== this.#card.updated : !this.#isSettled;
    if (this.#isInSight && this.#isStale) this.#read();
  }

  async #read() {
    const mine = ++this.#reads;
    this.#isStale = false;
    try {
      const { events, calls } = await api.thread(this.#card);
      if (mine !== this.#reads) return;
      this.#conversation.show(events);
      this.#show(calls.find(({ id }) => id === this.#card.id));
    } catch (error) {
      if (error.status === 404) this.#show(undefined);
      else this.#isStale = true;
      this.#conversation.fail(explain(error));
    }
  }

  /** `card` is undefined if the call is gone, or is no longer this user's to see. */
  #show(card = { ...this.#card, outcome: this.#card.outcome ?? "gone" }) {
    const { decision, outcome } = this.#card;
    this.#card = card;
    if (this.isWaiting && (card.decision || card.outcome)) this.#holdHeight();
    if (card.decision && !decision) this.#call.decided(card.decision);
    if (card.outcome === outcome || !card.outcome) return;
    if (card.outcome === "running") this.#call.started();
    else this.#call.finished(card);
  }

  /** If a card grew or shrank, the buttons of the cards below it would move. */
  #holdHeight() {
    const { height } = this.#side.getBoundingClientRect();
    if (height) this.#side.style.height = `${height}px`;
  }

  async #decide(decision) {
    try {
      await api.decide(this.#card, this.#card.id, decision);
    } catch (error) {
      if (!this.element.isConnected) this.#shell.frame.toast(explain(error));
      throw error;
    } finally {
      this.#watchOutcome();
    }
  }

  /** Most calls end at once, so look a few times before leaving it to the regular refresh. */
  async #watchOutcome() {
    for (const pause of [0, 300, 1000]) {
      await sleep(pause);
      await this.#read();
      if (this.#isSettled || this.isWaiting) break;
    }
    this.#shell.refresh();
  }
}
