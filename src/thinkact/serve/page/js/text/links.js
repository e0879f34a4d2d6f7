// The only two ways in which an address from a model or a tool reaches an attribute.

import { h } from "../dom.js";
import { t } from "../language.js";

const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;

/** A link, or its bare label if the address is not of the web or of mail. */
export function link(address, label) {
  const url = URL.canParse(address) && new URL(address);
  if (!["http:", "https:", "mailto:"].includes(url.protocol)) return label;
  return h("a", { href: url.href, title: url.href, target: "_blank", rel: "noreferrer" }, label);
}

export const imageLink = (address, description) =>
  link(address, `[${t("image")}: ${description || address.slice(0, 80)}]`);

/** The pictures that came with their bytes. One that would have to be fetched is only linked. */
export function pictures(images = []) {
  const shown = (src) => INLINE_IMAGE.test(src) && h("img.picture", { src, alt: t("image") });
  return images.map(({ url }) => h("div", shown(url) || imageLink(url)));
}
