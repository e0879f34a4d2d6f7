// Text shown exactly as it is, a part at a time when it is long.

import { button, fill, h, icon, iconButton } from "../dom.js";
import { pretty } from "../json.js";
import { count, t } from "../language.js";

const PART = 50_000;
// What could reorder text, or carry some unseen. Joiners and the selector that follows an emoji are
// left, as emoji and scripts need them.
const UNSEEN = /((?![\t\n\r\u200c\u200d\ufe0f])[\p{Cc}\p{Cf}\p{DI}\u2028\u2029])/u;

/** The text, with each invisible control character spelled out as its code point. */
export function revealed(text) {
  return text.split(UNSEEN).map((part, index) => {
    if (index % 2 === 0) return part;
    const code = part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    return h("mark.control", `U+${code}`);
  });
}

/** The first `lines` lines, and a button for the rest. `show` turns a string into nodes. */
export function longText(text, { lines = 6, show = (part) => part } = {}) {
  const body = h("div.exact", { dir: "ltr" });
  const controls = h("div.more");
  const preview = previewLength(text, lines);
  if (preview === text.length) return fill(body, show(text));

  let shown = 0;
  const more = button("", () => extend(shown === text.length ? 0 : shown), "link");
  const extend = (from) => {
    if (!from) body.replaceChildren();
    shown = from ? boundary(text, from + PART) : preview;
    // A block for each part, so that the browser lays out only the new one.
    const start = from && text[from] === "\n" ? from + 1 : from;
    body.append(h("div", show(text.slice(start, shown))));
    body.classList.toggle("scrolls", from > 0);
    const left = text.length - shown;
    more.textContent = left ? t("showMore", { count: count(left) }) : t("showLess");
  };
  extend(0);
  return h("div.long", body, fill(controls, more, copyButton(text)));
}

function previewLength(text, lines) {
  const start = text.slice(0, lines * 120).split("\n", lines).join("\n");
  const rest = text.length - start.length;
  const nearlyAll = rest < 80 && text.trimEnd().split("\n").length <= lines + 1;
  return nearlyAll ? text.length : boundary(text, start.length || 1);
}

/** A place to cut at or after `index`: a near line break, and never inside a surrogate pair. */
function boundary(text, index) {
  if (index >= text.length) return text.length;
  const lineEnd = text.slice(index, index + 120).indexOf("\n");
  if (lineEnd >= 0) return index + lineEnd;
  return text.codePointAt(index - 1) > 0xffff ? index + 1 : index;
}

/** A call's arguments by name: strings as they read, and anything else as JSON. */
export function argumentList(values, lines) {
  const rows = Object.entries(values).map(([name, value]) => {
    const text = typeof value === "string" && value.trim() ? value : compact(value);
    return [h("dt", revealed(name)), h("dd", longText(text, { lines, show: revealed }))];
  });
  return rows.length > 0 && h("dl.arguments", rows);
}

/** JSON on one line, if it is short. */
export function compact(value) {
  const line = JSON.stringify(value);
  return line.length <= 60 ? line : pretty(value);
}

/** Nothing on a plain-HTTP address, where browsers give no clipboard. */
export function copyButton(text) {
  if (!navigator.clipboard) return null;
  const control = iconButton("copy", t("copy"), async () => {
    await navigator.clipboard.writeText(text);
    fill(control, icon("check"));
    setTimeout(() => fill(control, icon("copy")), 1200);
  });
  return control;
}
