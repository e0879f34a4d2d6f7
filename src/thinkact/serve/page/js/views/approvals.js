// Approvals that wait for this user in other people's conversations, which they cannot open.

import { api } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../language.js";
import { CallView } from "../timeline/call.js";
import { blank } from "./parts.js";

export class ApprovalsView {
  #shell;
  #cards = new Map();
  #list = h("div");
  #empty = h("div");

  element = h("div.view", h("div.scroller", h("div.thread", this.#list, this.#empty)));

  constructor(shell) {
    this.#shell = shell;
    shell.setHeading(t("approvals"));
  }

  /** A card that is still wanted is left alone, as someone may be typing in it. */
  sync({ approvals }) {
    for (const [id, card] of this.#cards) {
      if (approvals.some((approval) => approval.id === id)) continue;
      card.remove();
      this.#cards.delete(id);
    }
    for (const approval of approvals.filter(({ id }) => !this.#cards.has(id))) {
      this.#cards.set(approval.id, this.#list.appendChild(this.#card(approval)));
    }
    fill(this.#empty, !approvals.length && blank(t("noApprovals"), t("noApprovalsHelp")));
  }

  #card(approval) {
    const call = new CallView(approval.call, async ({ id }, decision) => {
      await api.decideFor(approval.user, approval.conversationId, { [id]: decision });
      await this.#shell.refresh();
    });
    call.paused(approval);
    const source = h("h2", approval.user, h("span.faint", ` · ${approval.title}`));
    return h("section.request", source, call.element);
  }
}
