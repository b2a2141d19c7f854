// Verdicts. It is served as kind.js beside page.js, which says what a kind exports.

import { button, element } from "./dom.js";

export const hint = "Click Right or Wrong, or press R or W. A verdict cannot be changed.";

export function show(stage, { question, reference, candidate }, images, respond) {
  const part = (title, text) =>
    element("section", {}, element("h2", {}, title), element("p", { tabIndex: 0 }, text));
  const verdicts = ["Right", "Wrong"].map((label) => button(label, (event) => respond(label.toLowerCase(), event)));
  stage.classList.add("grading");
  stage.append(
    part("Question", question),
    part("Reference answer", reference),
    part("Answer to grade", candidate),
    element("div", {}, ...verdicts),
  );

  return {
    onKey(event) {
      // Where a layout has no Latin letter on the key, its place on the keyboard stands in.
      const key = /^[a-z]$/i.test(event.key) ? event.key : event.code.replace("Key", "");
      const verdict = { r: "right", w: "wrong" }[key.toLowerCase()];
      if (verdict) respond(verdict, event);
    },
    reveal: () => "Saved.",
  };
}
