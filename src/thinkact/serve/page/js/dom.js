// Every node of the page is made here, and a string only ever becomes a text node.

/** `h("p.note", {title: "…", onclick}, "text", node)`. Whatever is null or false is left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
      else if (isGiven(value)) element.setAttribute(key, value === true ? "" : value);
    }
  }
  return fill(element, ...children);
}

/** Replace an element's children. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (isGiven(child) && child !== "") element.append(child);
  }
  return element;
}

/** Only if the words differ, or a screen reader would say them again and a selection be lost. */
export function refill(element, ...children) {
  const fresh = h("div", children);
  if (element.textContent !== fresh.textContent) fill(element, [...fresh.childNodes]);
}

/** Give an element these children, moving only those that must move, so that the focus stays. */
export function arrange(element, children) {
  const wanted = new Set(children);
  for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
  let place = element.firstChild;
  for (const child of children) {
    if (child === place) place = place.nextSibling;
    else element.insertBefore(child, place);
  }
  return element;
}

const isGiven = (value) => value !== undefined && value !== null && value !== false;

export function button(label, onclick, look = "plain") {
  return h(`button.${look}`, { type: "button", onclick }, label);
}

export function iconButton(name, label, onclick) {
  const attributes = { type: "button", title: label, "aria-label": label, onclick };
  return h("button.tool", attributes, icon(name));
}

/** A `<details>` whose content is built when it is first opened. */
export function folded(summary, build, look = "folded") {
  const details = h(`details.${look}`, h("summary", icon("chevron"), summary));
  details.addEventListener("toggle", () => details.append(build()), { once: true });
  return details;
}

/** Safari ends a composition before the keydown that ends it, which then has only this code. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

export const isTouch = () => matchMedia("(pointer: coarse)").matches;

/** Enter submits the field's form. With Shift, or on a touch keyboard, it starts a new line. */
export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
  if (isTouch() && !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  if (!event.repeat) event.target.form.requestSubmit();
}

export const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));

// `crypto.randomUUID` is missing on a plain-HTTP address.
export const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

const announcer = h("div.unseen", { role: "status" });

/** Tell a screen reader. The timeline is not a live region, as it would read out every delta. */
export function announce(text) {
  if (!announcer.isConnected) document.body.append(announcer);
  announcer.textContent = text.slice(0, 1000);
}

const ICONS = {
  alert: "M8 2.2 14.3 13.3H1.7zM8 6.5v3M8 11.4v.1",
  bell: "M2.5 11.5h11L12 9.5V6.5a4 4 0 0 0-8 0v3zM6.5 13.8h3",
  check: "m3 8.5 3.2 3.2L13 4.8",
  chevron: "m6 3.5 4.5 4.5L6 12.5",
  clip: "m13 8-5 5a3.2 3.2 0 0 1-4.6-4.6L9 2.7a2 2 0 0 1 3 3L6.6 11a1 1 0 0 1-1.5-1.5l5-5",
  close: "m3.5 3.5 9 9m0-9-9 9",
  copy: "M5.5 5.5h8v8h-8zM10.5 3.5v-1h-8v8h1",
  down: "M8 3v10M3.5 8.5 8 13l4.5-4.5",
  download: "M8 2.5v8M4.8 7.5 8 10.7l3.2-3.2M3 13.5h10",
  fork: "M4.5 2v9a1.6 1.6 0 1 0 .01 0M11.5 6a1.6 1.6 0 1 0-.01 0c0 4-2 6-5.3 6.5",
  memory: "M4 2.5h8v11L8 10.7l-4 2.8z",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  pencil: "m2.5 13.5.7-3.2 7.8-7.8 2.5 2.5-7.8 7.8zM9.5 4l2.5 2.5",
  person: "M8 7.5a2.5 2.5 0 1 0-.01 0M3 14a5 4.3 0 0 1 10 0",
  plus: "M8 3v10M3 8h10",
  prompt: "M3.5 2h6l3 3v9h-9zM6 8h4M6 11h4",
  send: "M8 13V3M3.5 7.5 8 3l4.5 4.5",
  stop: "M4.5 4.5h7v7h-7z",
  theme: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a5 5 0 0 0 7 7z",
  trash: "M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon", `icon-${name}`);
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}
