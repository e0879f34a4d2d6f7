// What the views share.

import { h } from "../dom.js";
import { t } from "../language.js";

export const addressOf = (id) => `#/threads/${encodeURIComponent(id)}`;

export function badge({ status, running }) {
  const state = running ? "running" : status;
  return h(`span.badge.${state}`, t(`status.${state}`));
}

export const blank = (title, text, ...more) => h("div.blank", h("h2", title), h("p", text), more);
