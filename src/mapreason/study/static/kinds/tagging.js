// Tagging. It is served as kind.js beside page.js, which says what a kind exports.

import { button, element, notice } from "./dom.js";

export const hint =
  "Click each tag that applies, or press its number; select a passage first to quote it. " +
  "Then press Save, or Enter. A saved answer cannot be changed.";

// Seven of these still fit in one request.
const LONGEST_QUOTE = 300;

/** The part of the selection that lies in `passage`, which holds a single text node. */
function selectedIn(passage) {
  const selection = getSelection();
  const text = passage.firstChild;
  if (!selection.rangeCount || !text || !selection.getRangeAt(0).intersectsNode(text)) return "";
  const range = selection.getRangeAt(0);
  const start = range.startContainer === text ? range.startOffset : 0;
  const end = range.endContainer === text ? range.endOffset : text.length;
  return [...text.data.slice(start, end).trim()].slice(0, LONGEST_QUOTE).join("");
}

export function show(stage, { context, text, tags, captions }, images, respond) {
  const passage = element("div", { className: "passage", tabIndex: 0, role: "region", ariaLabel: "Text to tag" }, text);
  const chosen = new Map();
  let none = false;

  function toggle(tag) {
    const quote = selectedIn(passage);
    none = !tag && !none;
    if (!tag) chosen.clear();
    else if (chosen.has(tag.name) && !quote) chosen.delete(tag.name);
    else chosen.set(tag.name, quote);
    getSelection().removeAllRanges();
    notice("");
    paint();
  }

  function save(event) {
    // An empty answer must be meant, or a stray Enter would record that nothing applies.
    if (chosen.size || none) respond(Object.fromEntries(chosen), event);
    else notice("Choose at least one tag, or “None of these”.");
  }

  const choices = [...tags, null].map((tag, n) => {
    const made = button(element("b", {}, tag ? `${n + 1}. ${tag.name}` : "0. None of these"), () => toggle(tag));
    const quote = element("q");
    made.append(element("small", {}, tag?.definition ?? ""), quote);
    // Pressing a button would otherwise clear the selection, and take the focus that Enter needs.
    made.addEventListener("mousedown", (event) => event.preventDefault());
    return { tag, made, quote };
  });

  function paint() {
    for (const { tag, made, quote } of choices) {
      made.setAttribute("aria-pressed", tag ? chosen.has(tag.name) : none);
      quote.textContent = chosen.get(tag?.name) ?? "";
    }
  }

  const figures = images.map((image, n) => {
    image.alt = captions[n] ?? `Image ${n + 1}`;
    return element("figure", {}, element("figcaption", {}, captions[n] ?? ""), image);
  });
  const list = element("div", { className: "tags" }, ...choices.map(({ made }) => made));
  const meanings = button("Definitions", () => list.classList.toggle("defined"), { className: "meanings" });
  const actions = element("div", { className: "actions" }, meanings, button("Save", save, { className: "primary" }));
  paint();
  stage.classList.add("tagging");
  stage.append(
    element("div", { className: "images" }, ...figures),
    element("div", { className: "reading" }, element("p", {}, context), passage),
    element("div", { className: "verdict" }, list, actions),
  );

  return {
    onKey(event) {
      const digit = /^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1];
      // Enter presses a button or a tag that has the focus, but never takes back a tag that is chosen.
      if (event.key === "Enter" && !event.target.matches("summary, button:not([aria-pressed=true]), #pause")) save(event);
      else if (digit === "0") toggle(null);
      else if (tags[digit - 1]) toggle(tags[digit - 1]);
      else return;
      event.preventDefault();
    },
    reveal: () => "Saved.",
  };
}
