// Open answers. It is served as kind.js beside page.js, which says what a kind exports.

import { button, element, notice } from "./dom.js";
import { byTouch, field, showMaps, viewerHint } from "./mapped.js";

export const hint = `${viewerHint} Type your answer and press Enter. A saved answer cannot be changed.`;

export function show(stage, view, images, respond) {
  const { question, flags, longest } = view;
  const [answer, answerField] = field("input", "Your answer", { maxLength: longest });
  const [why, whyField] = field("textarea", "What is wrong with it?", { maxLength: longest, rows: 2 });
  const boxes = flags.map(({ name }) => element("input", { type: "checkbox", value: name }));
  const flagged = () => boxes.filter((box) => box.checked).map((box) => box.value);
  const faults = element(
    "details",
    { hidden: !flags.length, onchange: () => (whyField.hidden = !flagged().length) },
    element("summary", {}, "This is a bad question"),
    ...flags.map(({ name, definition }, n) =>
      element("label", { className: "flag" }, boxes[n], element("span", {}, name, element("small", {}, definition))),
    ),
    whyField,
  );
  whyField.hidden = true;
  // On a phone, the keyboard would cover the map before it has been read.
  (byTouch ? stage : answer).dataset.focus = "";

  function save(event) {
    const chosen = flagged();
    const response = { answer: answer.value.trim(), flags: chosen, why: chosen.length ? why.value.trim() : "" };
    if (!response.answer) {
      notice("Please give your best answer, even if you are unsure. If there is none, write “None”.");
      answer.focus();
    } else if (chosen.length && !response.why) {
      notice("Please say in a few words what is wrong with the question.");
      faults.open = true;
      why.focus();
    } else {
      respond(response, event);
    }
  }

  const asked = element("p", { className: "question" }, question);
  const saving = button("Save", save, { className: "primary" });
  const { ready } = showMaps(stage, images, view, [asked, answerField, faults], [saving]);

  return {
    ready,
    onKey(event) {
      if (event.key === "Enter" && (event.target.role === "application" || [stage, answer, why].includes(event.target))) {
        event.preventDefault();
        save(event);
      }
    },
    reveal: ({ answer }) => `The answer is: ${answer}`,
  };
}
