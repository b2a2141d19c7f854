// Multiple choice. It is served as kind.js beside page.js, which says what a kind exports.

import { button, element } from "./dom.js";
import { showMaps } from "./mapped.js";

export const hint = "To answer, tap or click an option, or press its key. An answer cannot be changed.";

export function show(stage, view, images, respond) {
  const { question, options, option_texts: texts, captions } = view;
  // Options that are single letters or digits are their own keys. Longer ones are numbered.
  const short = options.every((option) => /^[a-z0-9]$/i.test(option));
  const keys = options.map((option, n) => (short ? option.toLowerCase() : String(n + 1)));
  const buttons = options.map((option, n) => {
    const label = short ? option : `${n + 1}. ${option}`;
    return button(texts ? `${label}. ${texts[n]}` : label, (event) => respond(option, event));
  });
  const asked = element("p", { className: "question" }, question);
  const offered = element("div", { className: short && !texts ? "options" : "options worded" }, ...buttons);
  let ready;
  if (view.maps) {
    ({ ready } = showMaps(stage, images, view, [asked], [offered]));
  } else {
    const figures = images.map((image, n) => {
      image.alt = captions[n] ?? `Image ${n + 1}`;
      return element("figure", {}, element("figcaption", {}, captions[n] ?? ""), image);
    });
    stage.classList.add("choice");
    stage.append(element("div", { className: "images" }, ...figures), asked, offered);
  }

  return {
    ready,
    onKey(event) {
      // Where a layout has no Latin letter on the key, its place on the keyboard stands in.
      const key = /^[a-z0-9]$/i.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "");
      const chosen = keys.indexOf(key.toLowerCase());
      if (chosen < 0) return;
      event.preventDefault();
      respond(options[chosen], event);
    },
    reveal({ answer }, response) {
      buttons[options.indexOf(response)].className = "wrong";
      buttons[options.indexOf(answer)].className = "right";
      return response === answer ? `Right: it is ${answer}.` : `You chose ${response}. The answer is ${answer}.`;
    },
  };
}
