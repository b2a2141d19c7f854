// Review. It is served as kind.js beside page.js, which says what a kind exports.

import { button, element, notice } from "./dom.js";
import { field, showMaps, viewerHint } from "./viewer.js";

export const hint = `${viewerHint} A saved decision cannot be changed.`;

export function show(stage, { question, answers, maps, longest }, images, respond) {
  const [wording, wordingField] = field("textarea", "Question", { maxLength: longest, rows: 3, value: question });
  const [answer, answerField] = field("input", "Right answer", { maxLength: longest });
  const decide = (decision, texts) => (event) => respond({ decision, question, ...texts }, event);

  const given = answers.map((each, n) =>
    element(
      "div",
      { className: "given" },
      element("p", {}, each.answer),
      element("small", {}, each.flags.length ? `Flagged: ${each.flags.join("; ")}. “${each.why}”` : ""),
      button(`Accept answer ${n + 1}`, decide("accept", { answer: each.answer })),
    ),
  );

  function revise(event) {
    const texts = { question: wording.value.trim().replace(/\s+/g, " "), answer: answer.value.trim() };
    if (texts.question && texts.answer) decide("revise", texts)(event);
    else notice("A revision needs both a question and its answer.");
  }

  const save = button("Save the revision", revise, { className: "primary" });
  const revision = element("details", {}, element("summary", {}, "Revise"), wordingField, answerField, save);
  const asked = element("p", { className: "question" }, question);
  showMaps(stage, images, maps, asked, ...given, revision, button("Reject", decide("reject", { answer: "" })));

  return {
    onKey(event) {
      if (event.key === "Enter" && event.target === answer) revise(event);
    },
    reveal: () => "Saved.",
  };
}
