// Reporting what is wrong with an item.

import { element, notice } from "./dom.js";

/**
 * A `box` that opens on the item's flags. `done` is called when the person has no more to type in it.
 * `read()` gives `{ flags, why }`, or null if the reason is missing, which it then asks for.
 */
export function flagBox(label, { flags, longest }, done, ...after) {
  const boxes = flags.map(({ name }) => element("input", { type: "checkbox", value: name }));
  const ticked = () => boxes.filter((box) => box.checked).map((box) => box.value);
  const labels = flags.map(({ name, definition }, n) =>
    element("label", { className: "flag" }, boxes[n], element("span", {}, name, element("small", {}, definition))),
  );
  const why = element("textarea", { maxLength: longest, rows: 2, autocomplete: "off" });
  const whyField = element("label", { className: "field", hidden: true }, "What is wrong with it?", why);
  const summary = element("summary", {}, label);
  const box = element("details", { className: "flagging" }, summary, element("div", {}, ...labels, whyField, ...after));

  // Whoever ticks a flag types its reason next.
  function follow() {
    const isFlagged = box.classList.toggle("flagged", ticked().length > 0);
    whyField.hidden = !isFlagged;
    if (!box.open || !isFlagged) return;
    why.focus();
    (after.at(-1) ?? why).scrollIntoView({ block: "nearest" });
  }
  for (const each of boxes) each.onchange = follow;
  box.ontoggle = () => (box.open ? follow() : done());

  function read() {
    const chosen = ticked();
    if (!chosen.length || why.value.trim()) return { flags: chosen, why: chosen.length ? why.value.trim() : "" };
    notice("Please say in a few words what is wrong with it.");
    box.open = true;
    why.focus();
    return null;
  }
  return { box, why, read };
}
