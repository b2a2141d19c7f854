// Open answers. It is served as kind.js beside page.js, which says what a kind exports.

import { button, element, notice } from "./dom.js";
import { flagBox } from "./flag.js";
import { byTouch, field, showMaps, viewerHint } from "./mapped.js";

export const hint = `${viewerHint} Type your answer and press Enter. A saved answer cannot be changed.`;

export function show(stage, view, images, respond) {
  const { question, longest } = view;
  const [answer, answerField] = field("input", "Your answer", { maxLength: longest });
  // On a phone, the keyboard would cover the map before it has been read.
  const first = byTouch ? stage : answer;
  first.dataset.focus = "";
  const flag = flagBox("This is a bad question", view, () => first.focus());

  function save(event) {
    if (!answer.value.trim()) {
      notice("Please give your best answer, even if you are unsure. If there is none, write “None”.");
      return answer.focus();
    }
    const flagged = flag.read();
    if (flagged) respond({ answer: answer.value.trim(), ...flagged }, event);
  }

  const asked = element("p", { className: "question" }, question);
  const saving = button("Save", save, { className: "primary" });
  const { ready } = showMaps(stage, images, view, [asked, answerField, flag.box], [saving]);

  return {
    ready,
    onKey(event) {
      if (event.key === "Enter" && !event.target.matches("button, summary, [type=checkbox]")) {
        event.preventDefault();
        save(event);
      }
    },
    reveal: ({ answer }) => `The answer is: ${answer}`,
  };
}
