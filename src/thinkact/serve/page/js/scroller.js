// A scrolling area that stays at its end as content grows, until the reader leaves the end.

import { h, iconButton } from "./dom.js";
import { t } from "./language.js";

const NEAR = 24;

export class Scroller {
  #area;
  #jump = iconButton("down", t("latest"), () => this.toEnd());
  #isPinned = true;
  #top = 0;
  #sizes = new ResizeObserver(() => (this.#isPinned ? this.toEnd() : this.#scrolled()));

  constructor(content) {
    // Opening something to read it must not scroll it away.
    const onclick = (event) => {
      if (event.target.closest("summary, .more")) this.#isPinned = false;
    };
    const attributes = { tabindex: 0, role: "region", "aria-label": t("conversation") };
    const onscroll = () => this.#scrolled();
    this.#area = h("div.scroller", { ...attributes, onclick, onscroll }, content);
    this.#jump.classList.add("jump");
    this.element = h("div.stage", this.#area, this.#jump);
    this.#sizes.observe(content);
    this.#sizes.observe(this.#area);
  }

  toEnd() {
    this.#isPinned = this.#jump.hidden = true;
    this.#area.scrollTop = this.#area.scrollHeight;
    this.#top = this.#area.scrollTop;
  }

  close() {
    this.#sizes.disconnect();
  }

  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.#area;
    if (scrollHeight - scrollTop - clientHeight < NEAR) this.#isPinned = true;
    else if (scrollTop < this.#top) this.#isPinned = false;
    this.#top = scrollTop;
    this.#jump.hidden = this.#isPinned;
  }
}
