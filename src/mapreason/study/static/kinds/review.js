// Review. It is served as kind.js beside page.js, which says what a kind exports.

import { button, element, notice } from "./dom.js";
import { field, showMaps, viewerHint } from "./mapped.js";

export const hint = `${viewerHint} A saved decision cannot be changed.`;

export function show(stage, view, images, respond) {
  const { question, answers, longest } = view;
  const [wording, wordingField] = field("textarea", "Question", { maxLength: longest, rows: 3, value: question });
  const [answer, answerField] = field("input", "Right answer", { maxLength: longest });
  const reworded = () => wording.value.trim().replace(/\s+/g, " ");
  const isEdited = () => reworded() !== question.trim().replace(/\s+/g, " ");

  function revise(event, reference = answer.value.trim()) {
    if (reworded() && reference) respond({ decision: "revise", question: reworded(), answer: reference }, event);
    else insist("A revision needs both a question and its answer.");
  }

  /** Nothing that the reviewer has typed is dropped: a reworded question stands, with the accepted answer. */
  function accept(event, given) {
    const typed = answer.value.trim();
    if (typed && typed !== given) insist("You have typed another answer. Save the revision, or clear that first.");
    else if (isEdited()) revise(event, given);
    else respond({ decision: "accept", question, answer: given }, event);
  }

  function insist(text) {
    notice(text);
    revision.open = true;
    answer.focus();
  }

  const given = answers.map((each, n) =>
    element(
      "div",
      { className: "given" },
      element("p", {}, element("b", {}, `${n + 1}. `), each.answer),
      element("small", {}, each.flags.length ? `Flagged: ${each.flags.join("; ")}. “${each.why}”` : ""),
    ),
  );
  const accepts = answers.map((each, n) => button(`Accept answer ${n + 1}`, (event) => accept(event, each.answer)));
  const reject = button("Reject", (event) => respond({ decision: "reject", question, answer: "" }, event));
  const save = button("Save the revision", revise, { className: "primary", hidden: true });
  const revision = element("details", {}, element("summary", {}, "Revise"), wordingField, answerField);
  revision.ontoggle = () => {
    save.hidden = !revision.open;
    if (revision.open) answer.scrollIntoView({ block: "nearest" });
  };
  const asked = element("p", { className: "question" }, question);
  const { ready } = showMaps(stage, images, view, [asked, ...given, revision], [...accepts, reject, save]);

  return {
    ready,
    onKey(event) {
      if (event.key === "Enter" && event.target === answer) revise(event);
    },
    reveal: () => "Saved.",
  };
}
