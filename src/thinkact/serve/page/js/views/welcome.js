// A conversation that has not begun.

import { api } from "../api.js";
import { Composer } from "../composer.js";
import { h } from "../dom.js";
import { t } from "../language.js";
import { addressOf, blank } from "./parts.js";

export class WelcomeView {
  constructor(shell) {
    const send = async (text, requestId) => {
      const { conversationId } = await api.send(undefined, text, requestId);
      if (this.element.isConnected) location.hash = addressOf(conversationId);
    };
    this.composer = new Composer(null, { send });
    const stages = ["thought", "action", "observation"].map((word) => h("li", t(word)));
    const greeting = blank(t("welcome"), t("welcomeHelp"), h("ol.stages", stages));
    this.element = h("div.view.welcome", greeting, this.composer.element);
    shell.setHeading(t("newThread"));
  }
}
