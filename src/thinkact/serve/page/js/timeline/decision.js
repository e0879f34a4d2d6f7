// The form on a waiting call: approve, edit, deny, answer, or give a result.

import { button, fill, h, isComposing, submitOnEnter } from "../dom.js";
import { parse, pretty } from "../json.js";
import { t } from "../language.js";
import { revealed } from "../text/plain.js";

/** `decide` sends a decision, and throws if the server refuses it. */
export function decisionForm(pending, decide) {
  const fields = h("fieldset");
  const problem = h("p.problem", { role: "alert" });
  const asked = pending.kind !== "question" && h("p.ask", revealed(pending.question));
  const form = h("form.decision", { tabindex: -1, onsubmit, onkeydown }, asked, fields, problem);
  form.setAttribute("aria-label", t(`pending.${pending.kind}`));
  const first = { approval: choose, question: answer, external: provide }[pending.kind] ?? deny;
  let view;
  let read;

  /** Each view gives its controls, and a function that reads the decision from them. */
  function show(next, shouldFocus = true) {
    view = next;
    const { inputs, submit, others, decision } = next();
    read = decision;
    problem.textContent = "";
    const look = next === deny ? "button.danger" : "button.primary";
    const back = next !== first && button(t("cancel"), () => show(first));
    // The second half of a double click may land on a form that has only just appeared.
    const onclick = (event) => event.detail > 1 && event.preventDefault();
    fill(fields, inputs, h("div.buttons", h(look, { onclick }, submit), others, back));
    // Never the Approve button: a key pressed twice must not approve anything.
    if (shouldFocus) (fields.querySelector("textarea") ?? form).focus();
  }

  async function onsubmit(event) {
    event.preventDefault();
    problem.textContent = "";
    try {
      const decision = read();
      form.focus({ preventScroll: true });
      fields.disabled = true;
      await decide(decision);
    } catch (error) {
      fields.disabled = false;
      problem.textContent = error.message;
    }
  }

  function onkeydown(event) {
    if (event.key === "Escape" && !isComposing(event) && view !== first) show(first);
  }

  const goTo = (next, label) => button(t(label), () => show(next));

  function choose() {
    const canEdit = Object.keys(pending.call.arguments).length > 0;
    const others = [canEdit && goTo(edit, "edit"), goTo(deny, "deny")];
    return { submit: t("approve"), others, decision: () => ({ verdict: "approve" }) };
  }

  function edit() {
    const editors = Object.entries(pending.call.arguments).map(argumentEditor);
    const values = () => Object.fromEntries(editors.map((editor) => editor.read()));
    return {
      inputs: editors.map((editor) => editor.element),
      submit: t("approveEdit"),
      decision: () => ({ verdict: "approve", arguments: values() }),
    };
  }

  function deny() {
    const input = h("textarea", { rows: 1, onkeydown: submitOnEnter });
    return {
      inputs: h("label", t("denyReason"), input),
      submit: t(pending.kind === "question" ? "decline" : "deny"),
      decision: () => ({ verdict: "deny", reason: input.value.trim() }),
    };
  }

  function answer() {
    const input = h("textarea", { rows: 1, required: true, onkeydown: submitOnEnter });
    return {
      inputs: h("label", t("yourAnswer"), input),
      submit: t("sendAnswer"),
      others: goTo(deny, "decline"),
      decision: () => ({ verdict: "provide", value: input.value }),
    };
  }

  function provide() {
    const input = h("textarea.mono", { rows: 2 });
    return {
      inputs: h("label", t("callResult"), input),
      submit: t("provide"),
      others: goTo(deny, "deny"),
      decision: () => ({ verdict: "provide", value: input.value }),
    };
  }

  show(first, false);
  return form;
}

/** A string is edited as it reads, and anything else as JSON. */
function argumentEditor([name, value]) {
  const isText = typeof value === "string";
  const input = h("textarea.mono", { rows: 1, spellcheck: "false" });
  input.value = isText ? value : pretty(value);
  const untouched = input.value; // a textarea changes line endings, which is no edit
  const read = () => {
    if (input.value === untouched) return [name, value];
    try {
      return [name, isText ? input.value : parse(input.value)];
    } catch {
      input.focus();
      throw new Error(t("notJson", { name }));
    }
  };
  return { element: h("label", h("code", revealed(name)), input), read };
}
